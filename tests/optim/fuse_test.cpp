// The fusion pass and the coalesced layout, on graphs that never run.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "support/random_graph.hpp"

using Catch::Matchers::ContainsSubstring;
using namespace support;
using namespace tg::detail;

namespace {

Graph fused(const Graph& graph) {
  Context context{graph};
  fuse_updates(context);
  tidy(context.graph);
  return context.graph;
}

template <class O>
std::vector<Id> nodes_with(const Graph& graph) {
  std::vector<Id> found;
  for (Id id = 0; id < graph.size(); ++id) {
    if (is_op<O>(graph[id])) found.push_back(id);
  }
  return found;
}

struct Huge : tg::Dim<"huge", tg::Index{1} << 31> {};
struct Five : tg::Dim<"five", 5> {};

}  // namespace

TEST_CASE("fusion keeps every gradient, and a second pass changes nothing") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Graph plain = random_training_graph(seed, {});
    const Graph once = fused(plain);
    CHECK(nodes_with<Update>(once).size() == 1);
    CHECK(nodes_with<Gradient>(once).size() == nodes_with<Update>(plain).size());
    CHECK(to_text(fused(once)) == to_text(once));
    const Graph sharded = distributed(random_training_graph(seed, {.axes = 2}));
    CHECK(to_text(fused(sharded)) == to_text(sharded));
  }
}

TEST_CASE("fusion leaves a graph with no updates alone") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const Graph graph = random_graph(seed, {});
    CHECK(to_text(fused(graph)) == to_text(graph));
  }
}

TEST_CASE("fusion refuses parameters and gradients that do not match") {
  Graph graph = random_training_graph(1, {});
  const std::vector<Id> updates = nodes_with<Update>(graph);
  REQUIRE(updates.size() >= 2);
  NodeRecord& gradient = graph[graph[updates[0]].in[0]];
  std::string words = "differ in type or shape";
  SECTION("type") { graph.parameters[gradient.index()].dtype = tg::DType::f32; }
  SECTION("shape") { graph.parameters[gradient.index()].shape.pop_back(); }
  SECTION("no such parameter") {
    gradient.attrs = tg::detail::Numbered{graph.parameters.size()};
    words = "no parameter's gradient";
  }
  SECTION("a tied parameter") {
    graph[updates[1]].in[0] = graph[updates[0]].in[0];
    words = "is updated twice";
  }
  CHECK_THROWS_WITH(fused(graph), ContainsSubstring(words));
}

TEST_CASE("a layout has offsets past 32 bits") {
  Graph graph;
  graph.parameters.add({tg::DType::f32, {graph.dim(Five::spec)}});
  graph.parameters.add({tg::DType::f32, {graph.dim(Huge::spec)}});
  GlobalSizes sizes;
  sizes.reset(graph);
  const ParameterLayout layout(graph, sizes, Topology(graph, {}, 1), 0, {backward_order(graph)});
  CHECK(layout.slots()[1].offset == 0);
  CHECK(layout.slots()[0].offset == 2147483648);
  CHECK(layout.bytes() == 4 * (2147483648 + 32));
}
