// Every pair of placements, on meshes of one to three axes, with shapes that the axes do not divide.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "support/random_graph.hpp"

using namespace tg::detail;
using tg::Placement, tg::Reduction;

namespace {

struct A : tg::Dim<"a"> {};
struct D : tg::Dim<"d"> {};

using Placements = InlineVector<Placement, max_axes>;

std::vector<Placements> all_placements(int axes, const std::vector<Placement>& choices) {
  if (axes == 0) return {{}};
  std::vector<Placements> all;
  for (Placements placements : all_placements(axes - 1, choices)) {
    placements.push_back({});
    for (const Placement choice : choices) {
      placements.back() = choice;
      all.push_back(placements);
    }
  }
  return all;
}

/// Results: the input after each pair of reshards from `first`, and the gradient of their sum.
Graph pairs_from(const MeshSpec& mesh, const Placements& first, const std::vector<Placements>& seconds) {
  Context context;
  Graph& graph = context.graph;
  const Shape shape = Dims<A, D>::shape(graph);
  const Ref x =
      context.emit<Input>(tg::DType::f64, shape, {}, Numbered{graph.inputs.add({tg::DType::f64, shape})});
  Ref total = number(x, 0);
  for (const Placements& second : seconds) {
    const Ref y =
        annotate<Reshard>(annotate<Reshard>(x, dist_in(graph, mesh, first)), dist_in(graph, mesh, second));
    graph.results.add(y.id);
    total = total + sum_to(y * y, {});
  }
  graph.results.add(gradients(total, Table<Id>(1, x.id))[0]);
  return finish_graph(context, false);
}

std::string_view kinds_between(const Placements& from, const Placements& to) {
  Context context;
  Graph& graph = context.graph;
  const Dist goal = dist_in(graph, {{"x", "y"}}, to);
  const Id x = context.emit<Iota>(tg::DType::f64, Dims<A, D>::shape(graph), {}).id;
  set_dist(graph, x, dist_in(graph, {{"x", "y"}}, from));
  resharded(graph, x, goal);
  std::string_view kind = "nothing";
  for (const NodeRecord& node : graph.nodes) {
    if (communicates(node)) kind = kind == "nothing" ? node.op->name : "several";
  }
  return kind;
}

}  // namespace

TEST_CASE("any placement reshards to any other, with its gradient") {
  const auto [text, axes] =
      GENERATE(table<std::string, int>({{"x=4", 1}, {"x=3,y=2", 2}, {"x=2,y=2,z=2", 3}}));
  std::vector<Placement> choices = {{}, {0}, {1}, {none, Reduction::sum}};
  if (axes < 3) {
    for (const Reduction kind : {Reduction::mean, Reduction::max, Reduction::min, Reduction::product})
      choices.push_back({none, kind});
  }
  MeshSpec mesh{{"x", "y", "z"}};
  while (mesh.axes.size() > axes) mesh.axes.pop_back();
  const std::vector<Placements> all = all_placements(axes, choices);
  const tg::MeshShape shape(text);
  for (std::size_t first = 0; first < all.size(); ++first) {
    CAPTURE(text, first);
    const Graph graph = pairs_from(mesh, all[first], all);
    const support::Outputs expected = support::run(graph);
    std::vector<double> differences(static_cast<std::size_t>(shape.ranks()));
    tg::run_ranks(static_cast<int>(shape.ranks()), [&](tg::Communicator& ranks) {
      differences[static_cast<std::size_t>(ranks.rank())] =
          support::difference(support::run(graph, {.mesh = shape, .communicator = &ranks}), expected);
    });
    REQUIRE(std::ranges::max(differences) < support::rounding);
  }
}

TEST_CASE("a reshard takes the cheapest collective") {
  constexpr Placement whole;
  constexpr Placement rows{0};
  constexpr Placement columns{1};
  constexpr Placement sum{none, Reduction::sum};
  CHECK(kinds_between({whole, whole}, {rows, columns}) == "nothing");
  CHECK(kinds_between({rows, whole}, {rows, rows}) == "nothing");
  CHECK(kinds_between({whole, rows}, {sum, sum}) == "nothing");
  CHECK(kinds_between({rows, columns}, {whole, whole}) == "all_gather");
  CHECK(kinds_between({sum, whole}, {whole, rows}) == "all_reduce");
  CHECK(kinds_between({sum, sum}, {rows, columns}) == "reduce_scatter");
  CHECK(kinds_between({rows, rows}, {rows, columns}) == "all_to_all");
  CHECK(kinds_between({rows, columns}, {columns, rows}) == "all_to_all");
}
