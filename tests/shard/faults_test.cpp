// Kinds of fault that other libraries' sharding has shipped with, each on a small input.
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::size;

template <auto Model>
void check_everywhere(const std::string& mesh, const tg::Sizes& sizes, const Numbers& expected,
                      const auto&... inputs) {
  const auto run = [&](const tg::Options& options, int /*rank*/) {
    return numbers(tg::bind<Model>(options)(inputs...));
  };
  for (const Numbers& values : on_ranks(mesh, sizes, run)) CHECK_THAT(values, Near(expected));
}

constexpr auto reductions(Value<f64, Row> x) {
  x = tg::shard_tensor<Line, S<Row>>(x);
  const auto first_largest =
      tg::min(tg::where(tg::equal(x, tg::max(x)), tg::iota<Row>(x), tg::extent<Row>(x)));
  return std::tuple{tg::sum(x) + 10, tg::sqrt(tg::sum(x * x)) + 2, tg::mean(x), tg::cast<f64>(first_largest)};
}

TEST_CASE("a constant is added once, a mean is global, and so is an index") {
  check_everywhere<reductions>("x=2", {size<Row>(10)}, {55, std::sqrt(285) + 2, 4.5, 9}, counting<Row>({10}));
  check_everywhere<reductions>("x=2", {size<Row>(2)}, {17, 7, 3.5, 1}, Tensor<f64, Row>({2}, {3, 4}));
  check_everywhere<reductions>("x=2", {size<Row>(4)}, {36, std::sqrt(198) + 2, 6.5, 0},
                               Tensor<f64, Row>({4}, {10, 5, 3, 8}));
  check_everywhere<reductions>("x=2", {size<Row>(4)}, {27, std::sqrt(99) + 2, 4.25, 3},
                               Tensor<f64, Row>({4}, {1, 5, 3, 8}));
}

constexpr auto matrices(Value<f64, Row, Column> a, Value<f64, Row, Column> b) {
  a = tg::shard_tensor<Line, S<Row>>(a);
  b = tg::shard_tensor<Line, S<Column>>(b * 1);
  return std::tuple{tg::mean(a), tg::merge<Flat, Row, Column>(a), a + b};
}

TEST_CASE("uneven shards leak no padding, flatten in order, and add to others that are cut differently") {
  for (const auto& [mesh, rows, columns] : {std::tuple<const char*, Index, Index>{"x=2", 3, 4},
                                            {"x=2", 1, 4},
                                            {"x=4", 5, 10},
                                            {"x=4", 6, 256},
                                            {"x=2", 16, 32}}) {
    const auto count = static_cast<std::size_t>(rows * columns);
    Numbers expected = {static_cast<double>(count - 1) / 2};
    for (const double scale : {1, 2}) {
      for (const double value : counting_to(count)) expected.push_back(scale * value);
    }
    const auto x = counting<Row, Column>({rows, columns});
    check_everywhere<matrices>(mesh, {size<Row>(rows), size<Column>(columns)}, expected, x, x);
  }
}

constexpr auto through_non_linear(Value<f64, Row> parts) {
  const auto share = tg::sum(tg::shard_tensor<Line, S<Row>>(parts));
  return std::tuple{tg::relu(share), tg::cast<f64>(tg::cast<i32>(share)),
                    tg::grad(tg::reshard<Line, R>(share), parts)};
}

TEST_CASE("a Partial is reduced before a non-linear op, and its gradient is not counted twice") {
  check_everywhere<through_non_linear>("x=2", {size<Row>(2)}, {0, -2, 1, 1}, Tensor<f64, Row>({2}, {3, -5}));
  check_everywhere<through_non_linear>("x=2", {size<Row>(2)}, {1.2, 1, 1, 1},
                                       Tensor<f64, Row>({2}, {0.6, 0.6}));
}

constexpr auto joined(Value<f64, Row> a, Value<f64, Column> b) {
  return tg::concat<Flat, Row, Column>(tg::shard_tensor<Grid, S<Row>, R>(a * 0 + 1),
                                       tg::shard_tensor<Grid, S<Column>, R>(b * 0 + 1));
}

TEST_CASE("a replicated axis does not scale values") {
  check_everywhere<joined>("x=4,y=2", {size<Row>(4), size<Column>(12)}, Numbers(16, 1), counting<Row>({4}),
                           counting<Column>({12}));
}

constexpr auto regrouped(Value<f64, Flat, Depth> x) {
  return tg::split<Flat, Row, Column>(tg::shard_tensor<Line, S<Flat>>(x));
}
static_assert(std::same_as<tg::Compiled<regrouped>::result_dist, tg::DistAttr<Line, S<Row>>>);
static_assert(communicates_by<tg::Compiled<regrouped>>({"all_gather"}), "only the delivery of the result");

constexpr auto turned(Value<f64, Row, Column, Depth> x) {
  return tg::dtensor_to_local<Grid, S<Column>, S<Depth>>(tg::shard_tensor<Grid, S<Column>, S<Column>>(-x));
}
static_assert(communicates_by<tg::Compiled<turned>>({"all_to_all"}));

constexpr auto own_piece(Value<f64, Row> x) { return tg::dtensor_to_local<Grid, S<Row>, S<Row>>(x); }

TEST_CASE("one dimension on two axes is cut twice") {
  const auto run = [](const tg::Options& options, int) {
    return numbers(tg::bind<own_piece>(options)(counting<Row>({10})));
  };
  CHECK(on_ranks("x=2,y=2", {size<Row>(10)}, run) ==
        std::vector<Numbers>{{0, 1, 2}, {3, 4}, {5, 6, 7}, {8, 9}});
}

constexpr auto from_rows(Value<f64, tg::LocalOf<Row>> rows) {
  return tg::dtensor_from_local<Line, S<Row>>(rows);
}

TEST_CASE("a global shape comes from all ranks, and all refuse a wrong one alike") {
  const auto with_rows = [](std::array<Index, 4> rows) {
    return on_ranks("x=4", {size<Row>(12)}, [&](const tg::Options& options, int rank) {
      auto program = tg::bind<from_rows>(options);
      try {
        return std::to_string(
            program(counting<tg::LocalOf<Row>>({rows[static_cast<std::size_t>(rank)]})).sizes()[0]);
      } catch (const tg::Error& error) {
        return std::string(error.what());
      }
    });
  };
  CHECK(with_rows({3, 3, 3, 1}) == std::vector<std::string>(4, "10"));
  CHECK(with_rows({2, 2, 1, 0}) == std::vector<std::string>(4, "5"));
  CHECK(with_rows({1, 3, 3, 3}) ==
        std::vector<std::string>(4, "tgraph: rank 0 has 1 of the 10 indices of row, but its shard has 3."));
}

constexpr auto from_one_side(Value<f64, tg::LocalOf<Row>> rows) {
  return tg::dtensor_from_local<tg::SubMesh<Grid, X, 1>, R, S<Row>>(rows * 2);
}

constexpr auto flattened_locally(Value<f64, Row, Column> x) {
  return tg::merge<Flat, tg::LocalOf<Row>, Column>(tg::dtensor_to_local<Line, S<Row>>(x));
}

TEST_CASE("a local dimension has its size only on the ranks of its mesh, and is no factor of another") {
  const auto run = [](const tg::Options& options, int rank) {
    return numbers(tg::bind<from_one_side>(options)(counting<tg::LocalOf<Row>>({rank < 2 ? 0 : 2})));
  };
  CHECK(on_ranks("x=2,y=2", {size<Row>(4)}, run) == std::vector<Numbers>(4, {0, 2, 0, 2}));
  CHECK_THROWS_WITH(tg::bind<flattened_locally>({.sizes = {size<Row>(3), size<Column>(2), size<Flat>(4)}}),
                    ContainsSubstring("row_local differs from rank to rank"));
}

struct Pair {
  BOOST_HANA_DEFINE_STRUCT(Pair, (Value<f64, Row>, split), (Value<f64>, whole));
};

constexpr Value<f64> weighted(Pair w, Value<f64, Row> slopes) {
  return tg::sum(tg::shard_tensor<Grid, S<Row>, S<Row>>(w.split) * slopes) + 12 * w.whole;
}

TEST_CASE("copies count once in the gradient norm, and an empty shard hides no element") {
  const auto run = [](const tg::Options& options, int /*rank*/) {
    auto weights = tg::weights_for<weighted>(options);
    const auto split = weights.template at<f64>("split");
    split.assign({10, 20});
    const tg::StepResult step =
        tg::bind<weighted>(weights, tg::Sgd{.lr = 1}, options).step(Tensor<f64, Row>({2}, {3, 4}));
    const Numbers after = split.gathered(*options.communicator);
    return Numbers{step.loss, step.grad_norm, after[0], after[1],
                   static_cast<double>(split.local_sizes()[0])};
  };
  const std::vector<Numbers> results = on_ranks("x=2,y=4", {size<Row>(2)}, run);
  for (std::size_t rank = 0; rank < results.size(); ++rank)
    CHECK(results[rank] == Numbers{110, 13, 7, 16, rank % 4 == 0 ? 1.0 : 0.0});
}

TEST_CASE(
    "a mesh that does not fit the ranks, and whole weights for a sharded trainer, are refused by name") {
  const auto refusal = [](const tg::MeshShape& mesh) {
    tg::run_ranks(2, [&](tg::Communicator& ranks) {
      tg::Weights<Pair> weights({size<Row>(2)});
      tg::bind<weighted>(weights, tg::Sgd{}, {.mesh = mesh, .communicator = &ranks});
    });
  };
  CHECK_THROWS_WITH(refusal(tg::MeshShape("x=2,y=2")),
                    ContainsSubstring("the mesh x=2,y=2 needs 4 ranks, but 2 are running"));
  CHECK_THROWS_WITH(refusal(tg::MeshShape("z=2")), ContainsSubstring("no axis 'z'. Its axes: x, y"));
  CHECK_THROWS_WITH(refusal(tg::MeshShape("x=2").with_ranks("x", {1, 1})), ContainsSubstring("rank 1 twice"));
  CHECK_THROWS_WITH(refusal(tg::MeshShape("x=2")), ContainsSubstring("tgraph::weights_for"));
}

}  // namespace
