// The ops that declare what ranks hold, with their gradients, and dist attributes as values.
#include "support/ranks.hpp"

namespace {

using namespace typed;
using tg::size;

template <auto Model>
std::vector<Numbers> results_of(const std::string& mesh, const tg::Sizes& sizes, const auto&... inputs) {
  return on_ranks(mesh, sizes, [&](const tg::Options& options, int) {
    return numbers(tg::bind<Model>(options)(inputs...));
  });
}

// Each rank scales its own rows by a weight that all share.
constexpr auto locally(Value<f64, Row> x, Value<f64> weight) {
  const auto rows = tg::dtensor_to_local<Line, S<Row>>(x);
  const auto y = tg::dtensor_from_local<Line, S<Row>>(rows * rows * tg::dtensor_to_local<Line, P>(weight));
  return std::tuple{y, tg::grad(tg::sum(y), x), tg::grad(tg::sum(y), weight)};
}

TEST_CASE("local code between to_local and from_local has the global gradients") {
  for (const Numbers& values :
       results_of<locally>("x=3", {size<Row>(4)}, counting<Row>({4}), Tensor<f64>({}, {2}))) {
    CHECK(values == Numbers{0, 2, 8, 18, 0, 4, 8, 12, 14});
  }
}

template <class Combine>
constexpr auto combined(Value<f64, Row> x) {
  const auto y =
      tg::dtensor_from_local<Line, tg::Partial<Combine>>(tg::sum(tg::dtensor_to_local<Line, S<Row>>(x)));
  return std::tuple{y, tg::grad(y, x)};
}
constexpr auto all_kinds(Value<f64, Row> x) {
  const auto large = tg::sum(tg::dtensor_to_local<Line, S<Row>>(x)) > 3;
  return std::tuple_cat(combined<tg::Sum>(x), combined<tg::Mean>(x), combined<tg::Max>(x),
                        combined<tg::Min>(x), combined<tg::Product>(x),
                        std::tuple{tg::cast<f64>(tg::dtensor_from_local<Line, tg::Partial<tg::Any>>(large)),
                                   tg::cast<f64>(tg::dtensor_from_local<Line, tg::Partial<tg::All>>(large))});
}

TEST_CASE("each kind of Partial combines, and has its gradient") {
  for (const Numbers& values : results_of<all_kinds>("x=2", {size<Row>(2)}, Tensor<f64, Row>({2}, {2, 5}))) {
    CHECK(values == Numbers{7, 1, 1, 3.5, 0.5, 0.5, 5, 0, 1, 2, 1, 0, 10, 5, 2, 1, 0});
  }
}

constexpr auto shares(Value<f64> x) { return tg::dtensor_to_local<Line, R>(tg::shard_tensor<Line, P>(x)); }

TEST_CASE("to make a Partial sum, one rank keeps the value") {
  CHECK(results_of<shares>("x=3", {}, Tensor<f64>({}, {7})) == std::vector<Numbers>{{7}, {0}, {0}});
}

constexpr auto flattened(Value<f64, Row, Column> x) {
  const auto y = tg::dist_reshape<Value<f64, Flat>, Line, S<Flat>>(tg::shard_tensor<Line, S<Column>>(x));
  return std::tuple{y, tg::grad(tg::sum(y * tg::iota<Flat, f64>(x)), x)};
}

TEST_CASE("dist_reshape keeps each rank's elements where they are") {
  const auto x = counting<Row, Column>({2, 4});
  for (const Numbers& values :
       results_of<flattened>("x=2", {size<Row>(2), size<Column>(4), size<Flat>(8)}, x)) {
    CHECK(values == Numbers{0, 1, 4, 5, 2, 3, 6, 7, 0, 1, 4, 5, 2, 3, 6, 7});
  }
  CHECK_THROWS_WITH(results_of<flattened>("x=3", {size<Row>(2), size<Column>(4), size<Flat>(8)}, x),
                    ContainsSubstring("rank 0 has 4 elements, but its piece of the result has 3"));
}

struct Upper : tg::Dim<"upper"> {};
struct Lower : tg::Dim<"lower"> {};
using Matrix = Value<f64, Row, Column>;

constexpr auto halves(Matrix x) {
  return tg::moe_sub_mesh_tensors<Grid, X, Value<f64, Upper, Column>, Value<f64, Lower, Column>>(
      tg::shard_tensor<Grid, S<Row>, S<Column>>(x));
}
constexpr auto lower_half(Matrix x) { return std::get<1>(halves(x)); }
static_assert(
    std::same_as<tg::Compiled<lower_half>::result_dist, tg::DistAttr<tg::SubMesh<Grid, X, 1>, R, S<Column>>>);

constexpr auto experts(Matrix x) {
  const auto [upper, lower] = halves(x);
  const Matrix y =
      tg::moe_global_mesh_tensor<Matrix, Grid, X, S<Row>, S<Column>>(std::tuple{upper * 2, lower * lower});
  return std::tuple{y, tg::grad(tg::sum(y), x)};
}
static_assert(communicates_by<tg::Compiled<experts>>({"all_gather", "all_gather"}),
              "only the delivery of the results");

TEST_CASE("a tensor is cut into those of sub-meshes and joined again, unevenly too") {
  for (const Index rows : {4, 5}) {
    const auto x = counting<Row, Column>({rows, 6});
    const double upper = rows == 4 ? 12 : 18;
    Numbers expected;
    for (const double value : x.values()) expected.push_back(value < upper ? 2 * value : value * value);
    for (const double value : x.values()) expected.push_back(value < upper ? 2 : 2 * value);
    const tg::Sizes sizes = {size<Row>(rows), size<Column>(6)};
    for (const Numbers& values : results_of<experts>("x=2,y=2", sizes, x)) CHECK(values == expected);
    for (const Numbers& values : results_of<lower_half>("x=2,y=2", sizes, x))
      CHECK((values.size() == 12 && values[0] == upper));
    CHECK_THROWS_WITH(results_of<experts>("x=3", sizes, x),
                      ContainsSubstring("into 2 sub-meshes, but its size is 3"));
  }
}

constexpr auto copies(Value<f64, Row> x) {
  using V = Value<f64, Row>;
  const auto [first, second] = tg::moe_sub_mesh_tensors<Line, X, V, V>(tg::shard_tensor<Line, R>(x));
  const V same = tg::moe_global_mesh_tensor<V, Line, X, R>(std::tuple{first * 3, second * 3});
  const V total = tg::moe_global_mesh_tensor<V, Line, X, P>(std::tuple{first, second * 4});
  return std::tuple{same, total, tg::grad(tg::sum(same), x), tg::grad(tg::sum(total), x)};
}

TEST_CASE("sub-meshes may hold copies or shares") {
  for (const Numbers& values : results_of<copies>("x=2", {size<Row>(2)}, Tensor<f64, Row>({2}, {1, 2}))) {
    CHECK(values == Numbers{3, 6, 5, 10, 3, 3, 5, 5});
  }
}

constexpr auto by_rank(Value<f64, Row> x) {
  const auto pieces = tg::moe_sub_mesh_tensors<X, Row, Upper>(tg::shard_tensor<Line, S<Row>>(x));
  return tg::moe_global_mesh_tensor<X, Row, Upper>(pieces * tg::iota<tg::Along<X>, f64>(x));
}
static_assert(communicates_by<tg::Compiled<by_rank>>({"all_gather"}));
static_assert(tg::Compiled<by_rank>::collectives({size<Row>(6), size<tg::Along<X>>(3)})[0].bytes == 48);

TEST_CASE("the pieces may be one value, indexed by the axis") {
  CHECK(results_of<by_rank>("x=3", {size<Row>(6)}, counting<Row>({6}))[1] == Numbers{0, 0, 2, 3, 8, 10});
}

using Dist = tg::DistAttr<Grid, P, S<Column>>;
constexpr tg::Distribution distribution = tg::distribution<tg::TensorType<f32, Row, Column>, Dist>;
static_assert(distribution.dims_mapping() == std::vector{-1, 1});
static_assert(distribution.partial_status() == std::vector{tg::Reduction::sum, tg::Reduction::none});
static_assert(distribution ==
              tg::Distribution::from_dims_mapping({-1, 1}, {tg::Reduction::sum, tg::Reduction::none}));

TEST_CASE("a distribution gives local shapes, and refuses what it cannot say") {
  const tg::Distribution twice(1, {{.shard = 0}, {.shard = 0}});
  CHECK(twice.axes_of(0) == std::vector{0, 1});
  CHECK(twice.local({10}, {2, 2}, {1, 1}).sizes == std::vector<Index>{2});
  CHECK(twice.local({10}, {2, 2}, {1, 1}).offsets == std::vector<Index>{8});
  CHECK(distribution.local({3, 5}, {2, 4}, {1, 3}).sizes == std::vector<Index>{3, 0});
  CHECK_THROWS_WITH(twice.dims_mapping(), ContainsSubstring("several axes"));
  CHECK_THROWS_WITH(tg::Distribution::from_dims_mapping({0, 0}, {tg::Reduction::none}),
                    ContainsSubstring("two dimensions"));
}

}  // namespace
