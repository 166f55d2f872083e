// Ops with several results, through every pass, against the same models written with ops that have one.
#include <catch2/catch_test_macros.hpp>
#include <random>

#include "support/blend.hpp"
#include "support/random_graph.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using namespace tg::detail;
using support::difference, support::Features, support::Outputs, support::rounding, support::thinning;

Outputs written_out(unsigned seed, Features features) {
  features.writes_calls_out = features.ignores_annotations = true;
  return support::run(support::random_graph(seed, features));
}

int calls_in_chunks(const Graph& graph) {
  return static_cast<int>(std::ranges::count_if(graph.nodes, [&](const NodeRecord& node) {
    return is_call(node) && graph.scopes[node.scope].chunk != 0;
  }));
}

TEST_CASE("calls give their values and gradients, eagerly, in any region, and made again") {
  int chunked = 0;
  for (unsigned seed = 0; seed < 500 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.windows = seed % 2 == 0 ? 10 : 50, .maxima = false, .calls = 25};
    const Outputs expected = written_out(seed, features);
    Graph graph = support::random_graph(seed, features);
    REQUIRE(difference(support::run(graph), expected) < rounding);
    if (seed % 4 == 0) REQUIRE(difference(support::run_eagerly(seed, features), expected) < rounding);
    if (seed % 3 == 0) graph = unkept(graph, kept_values(graph));
    std::mt19937 random(seed);
    const auto below = [&](int count) { return static_cast<int>(random() % static_cast<unsigned>(count)); };
    for (int round = 0; round < 4; ++round) {
      const Flows flows(graph);
      const Id node = below(graph.size());
      if (flows.rule(node).factors.empty()) continue;
      const Id scope = below(2) == 0 ? top_scope : graph[node].scope;
      const Region region =
          find_region(graph, flows, Units(graph, scope), {node, below(flows.rule(node).factors.size())},
                      Marks(graph.size(), true));
      if (region.members.empty()) continue;
      graph = with_loop(graph, flows, region, 1 + below(3));
      REQUIRE(difference(support::run(graph), expected) < rounding);
    }
    chunked += int{calls_in_chunks(graph) > 0};
  }
  CHECK(chunked > 150 / thinning);
}

TEST_CASE("calls run in the least memory that the planner finds, and in tiles") {
  int smaller = 0;
  for (unsigned seed = 0; seed < 60 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.regions = seed % 3 == 0, .maxima = false, .calls = 25};
    const Graph graph = support::random_graph(seed, features);
    const Outputs expected = written_out(seed, features);
    tg::Plan plain;
    const TileSizes minute{.wanted = 128, .least = 16, .run = 8, .call = 0};
    REQUIRE(difference(support::run(graph, {.threads = 2}, &plain, minute), expected) < rounding);
    try {
      support::run(graph, {.budget = tg::Budget::bytes(1)});
      FAIL("one byte was enough");
    } catch (const tg::Error& error) {
      const std::string refusal = error.what();
      const Index least = std::stoll(refusal.substr(refusal.find('(') + 1));
      REQUIRE(difference(support::run(graph, {.budget = tg::Budget::bytes(least)}), expected) < rounding);
      smaller += int{least < plain.activation_bytes};
    }
  }
  CHECK(smaller > 30 / thinning);
}

TEST_CASE("calls run on any mesh, compiled and eagerly") {
  int sharded = 0;
  for (unsigned seed = 0; seed < 400 / thinning; ++seed) {
    CAPTURE(seed);
    const Features features{.axes = 2, .sub_meshes = seed % 4 == 1, .maxima = false, .calls = 25};
    const Graph graph = support::random_graph(seed, features);
    if (graph.axes.size() != 2) continue;
    const Outputs expected = written_out(seed, features);
    const auto gap = [&](const tg::Options& options, int /*rank*/) {
      return difference(
          seed % 4 == 0 ? support::run_eagerly(seed, features, options) : support::run(graph, options),
          expected);
    };
    REQUIRE(std::ranges::max(on_ranks("x=2,y=3", {}, gap)) < rounding);
    const Graph split = distributed(graph);
    sharded += int{std::ranges::any_of(split.nodes, [&](const NodeRecord& node) {
      return is_call(node) && dist_of(split.dims.begin(), node).sharded != PerAxis{};
    })};
  }
  CHECK(sharded > 100 / thinning);
}

struct Counted : tg::CustomOp {
  static constexpr std::string_view name = "counted";
  using inputs = std::tuple<tg::In<"x">>;
  using output = std::tuple<tg::NamedOut<"same">, tg::TypedOut<i32, "calls">>;
  static constexpr tg::OpAttributes attributes = {{"mistake", 0}};

  struct Kernel : tg::OpKernel<f64> {
    struct State {
      explicit State(tg::StateSource& /*source*/) {}
      i32 calls = 0;
    };
    static void run(const tg::KernelCall& call, State& state) {
      const double mistake = call.attribute("mistake");
      call.output<f64>(mistake == 0 ? "same" : mistake == 1 ? "" : "other")() = call.input<f64>("x")();
      call.output<i32>("calls")() = ++state.calls;
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

constexpr auto both(Value<f64> x) { return tg::call<Counted>(x); }
constexpr auto second_only(Value<f64> x) { return std::get<1>(tg::call<Counted>(x)); }

TEST_CASE_METHOD(Eagerly, "a kernel runs once for all its results, read or not") {
  const Tensor<f64> x({}, {2.5});
  auto program = tg::bind<both>({});
  CHECK(numbers(program(x)) == Numbers{2.5, 1});
  CHECK(numbers(program(x)) == Numbers{2.5, 2});
  CHECK(tg::OpObject<tg::Function<second_only>>()(x)() == 1);
  const auto [same, calls] = both(eager(x));
  CHECK((read(same) == Numbers{2.5} && read(calls) == Numbers{1}));
  CHECK_THROWS_WITH(tg::call<Counted>(same, {{"mistake", 1}}), ContainsSubstring("output needs a name"));
  CHECK_THROWS_WITH(tg::call<Counted>(same, {{"mistake", 2}}), ContainsSubstring("no result 'other'"));
}

using Blend = support::Blend<Row, Column>;
struct Overclaimed : Blend {
  using whole = std::tuple<>;
};

TEST_CASE("the law checker tries each result") {
  const auto broken = [&]<class O>(O /*op*/) {
    const auto function = [](Value<f64, Row, Column> x, Value<f64, Row> y) {
      const auto [each, total, mixed] = tg::call<O>(x, y);
      return each + total * mixed;
    };
    return tg::check_laws({}, function, sample<f64, Row, Column>({3, 4}), sample<f64, Row>({3})).broken;
  };
  CHECK(broken(Blend{}).empty());
  CHECK(broken(Overclaimed{}) ==
        std::set<std::string>{"blend: the pieces along column do not combine to the whole result"});
}

}  // namespace
