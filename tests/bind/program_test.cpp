// Compiled programs: their results, the sizes that they take, and their graphs as types and as text.
#include <boost/hana/length.hpp>

#include "support/tensors.hpp"

namespace {

using namespace typed;

struct Linear {
  BOOST_HANA_DEFINE_STRUCT(Linear, (Value<f64, Column, Depth>, weight), (Value<f64, Depth>, bias));
};

using Batch = Value<f64, Row, Column>;

constexpr tg::Setting scale{"scale", 2};

// Besides a computed value, it returns a view of that, an input, a parameter and a constant.
constexpr auto model(Batch x, Linear w) {
  const auto y = (tg::contract<Column>(x, w.weight) + w.bias) * scale;
  return std::tuple{y, tg::transpose<Depth, Row>(y), x, w.bias, tg::extent<Row, f64>(x)};
}

tg::Weights<Linear> sample_weights() {
  tg::Weights<Linear> weights({tg::size<Column>(3), tg::size<Depth>(4)});
  for (const std::string& name : weights.names()) weights.at<f64>(name).randomize(1, 1);
  return weights;
}

struct WithProgram {
  tg::Weights<Linear> weights = sample_weights();
  tg::Program<model> program = tg::bind<model>(weights, {.sizes = {tg::size<Row>(5)}});
};

TEST_CASE_METHOD(WithProgram, "a program equals eager at every size up to its bound") {
  for (const Index rows : {5, 1, 3, 5}) {
    const auto x = sample<f64, Row, Column>({rows, 3});
    Eagerly e;
    const auto expected = model(e.eager(x), e.eager(weights));
    const auto [y, transposed, input, bias, count] = program(x);
    CHECK(y.sizes() == std::array<Index, 2>{rows, 4});
    CHECK_THAT(numbers(y), Near(e.read(std::get<0>(expected))));
    CHECK_THAT(numbers(transposed), Near(e.read(std::get<1>(expected))));
    CHECK(numbers(input) == numbers(x));
    CHECK(numbers(bias) == weights.at<f64>("bias").values());
    CHECK(count() == static_cast<double>(rows));
  }
}

TEST_CASE_METHOD(WithProgram, "a program refuses other sizes by name, and its own results") {
  using Input = Tensor<f64, Row, Column>;
  CHECK_THROWS_WITH(program(Input({6, 3})),
                    ContainsSubstring("row has the size 6") && ContainsSubstring("at most 5"));
  CHECK_THROWS_WITH(program(Input({5, 2})), ContainsSubstring("column has the size 3 in one place and 2"));
  CHECK_THROWS_WITH(program(std::get<2>(program(Input({5, 3})))), ContainsSubstring("Copy it to a Tensor"));
  CHECK_THROWS_WITH(tg::bind<model>(weights), ContainsSubstring("the size of row is not known"));
}

TEST_CASE_METHOD(WithProgram, "a program sees changes to its weights, and keeps them alive") {
  weights.at<f64>("bias").assign({1, 2, 3, 4});
  weights = sample_weights();
  CHECK(numbers(std::get<0>(program(Tensor<f64, Row, Column>({1, 3})))) == Numbers{2, 4, 6, 8});
}

TEST_CASE_METHOD(WithProgram, "bind sets a Setting by name") {
  weights.at<f64>("bias").fill(1);
  const Tensor<f64, Row, Column> zeros({1, 3});
  for (const double value : {0, 1, -3}) {
    auto scaled = tg::bind<model>(weights, {.sizes = {tg::size<Row>(1)}, .settings = {{"scale", value}}});
    CHECK(numbers(std::get<0>(scaled(zeros))) == Numbers(4, value));
  }
  CHECK_THROWS_WITH(tg::bind<model>(weights, {.settings = {{"sale", 1}}}),
                    ContainsSubstring("no setting 'sale'"));
}

struct Data : tg::Axis<"dp"> {};
using Grid = tg::Mesh<Data>;

constexpr auto sharded(Linear w, Batch x) {
  return tg::contract<Column>(tg::shard_tensor<Grid, tg::Shard<Row>>(x), w.weight) + w.bias;
}
constexpr Value<f64> sharded_loss(Linear w, Batch x) { return tg::sum(tg::tanh(sharded(w, x))); }
constexpr auto row_sums = [](Batch x) { return tg::sum<Column>(x); };

using RowSums = tg::Compiled<row_sums>;
static_assert(std::same_as<RowSums::node<0>, tg::Node<"input", tg::TensorType<f64, Row, Column>>>);
static_assert(std::same_as<RowSums::node<1>, tg::Node<"sum", tg::TensorType<f64, Row>>>);
static_assert(std::same_as<RowSums::result, RowSums::node<1>>);
static_assert(boost::hana::length(RowSums::nodes()) == std::size_t{RowSums::size});
static_assert(RowSums::count("sum") == 1 && RowSums::count("all_reduce") == 0);

static_assert(std::same_as<tg::Compiled<sharded>::result_dist, tg::DistAttr<Grid, tg::Shard<Row>>>);
static_assert(
    std::same_as<tg::Compiled<sharded_loss>::result_dist, tg::DistAttr<Grid, tg::Partial<tg::Sum>>>);

// Two parameters share one bucket, one all-reduce and one update. The other all-reduce is the loss's.
using Step = tg::Training<sharded_loss>;
static_assert(Step::count("gradient") == 2 && Step::count("bucket") == 1);
static_assert(Step::count("all_reduce") == 2 && Step::count("update") == 1);
static_assert(tg::Compiled<sharded_loss>::count("all_reduce") == 1);

constexpr auto scaled_by_layers(tg::Stacked<Layer, Linear> layers, Value<f64, Depth> x) {
  return tg::repeat(layers, x * scale, [](Linear layer, Value<f64, Depth> h) { return h + layer.bias; });
}

TEST_CASE("a graph prints a line for each node, with loops indented") {
  CHECK(tg::Compiled<scaled_by_layers>::text() == R"(%0 = parameter bias : f64[layer, depth]
%1 = input 0 : f64[depth]
%2 = constant scale : f64[]
%3 = mul %1 %2 : f64[depth]
for layer:
  %4 = carry %3 : f64[depth]
  %5 = each %0 : f64[depth]
  %6 = add %4 %5 : f64[depth]
  %7 = own %6 : f64[depth]
  %8 = next %4 %7 : f64[depth]
%9 = last %4 : f64[depth]
%10 = own %9 : f64[depth]
return %10
)");
}

}  // namespace
