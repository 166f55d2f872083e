// What a user hands to bind: Tensors, Weights, budgets and mesh shapes.
#include <numeric>

#include "support/tensors.hpp"

namespace {

using namespace typed;

TEST_CASE("a Tensor is row-major, starts as zeros and owns its elements") {
  Tensor<i32, Row, Column> tensor({2, 3});
  tensor(1, 0) = 5;
  const Tensor<i32, Row, Column> copy = tensor;
  const tg::TensorView<const i32, Row, Column> view = tensor;
  tensor(0, 2) = 7;
  CHECK(numbers(copy) == Numbers{0, 0, 0, 5, 0, 0});
  CHECK(numbers(view) == Numbers{0, 0, 7, 5, 0, 0});
  CHECK(Tensor<f32>({}, {2.5})() == 2.5);
}

TEST_CASE("a Tensor refuses bad sizes and indices") {
  using Matrix = Tensor<f32, Row, tg::Dim<"three", 3>>;
  CHECK_THROWS_WITH(Matrix({-1, 3}), ContainsSubstring("row the size -1; it must be at least 0"));
  CHECK_THROWS_WITH(Matrix({1, 4}), ContainsSubstring("three the size 4; it must be 3"));
  CHECK_THROWS_WITH(Matrix({Index{1} << 62, 3}), ContainsSubstring("more than 2^48 elements"));
  CHECK_THROWS_WITH(Matrix({1, 3}, {1, 2}), ContainsSubstring("3 elements was given 2 values"));
  CHECK_THROWS_WITH(Matrix({2, 3})(0, 3), ContainsSubstring("index 3 is out of range"));
  CHECK_THROWS_WITH(Matrix({2, 3})(-1, 0), ContainsSubstring("index -1 is out of range"));
}

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Row, Column>, weight), (Value<f32, Column>, bias));
};

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Block, head), (tg::Stacked<Layer, Block>, blocks), (Value<i64>, count));
};

tg::Weights<Net> make_net(Index columns = 2) {
  return tg::Weights<Net>({tg::size<Row>(3), tg::size<Column>(columns), tg::size<Layer>(2)});
}

TEST_CASE("Weights name parameters by path, with the layers first") {
  tg::Weights<Net> weights = make_net();
  CHECK(weights.names() ==
        std::vector<std::string>{"head.weight", "head.bias", "blocks.weight", "blocks.bias", "count"});
  CHECK(weights.at("blocks.weight").sizes() == std::vector<Index>{2, 3, 2});
  weights.at("blocks.bias")[1].assign({1, 2});
  weights.at("blocks.weight")[0][2].fill(9);
  CHECK(numbers(weights.at("blocks.bias")) == Numbers{0, 0, 1, 2});
  CHECK(numbers(weights.at("blocks.weight")) == Numbers{0, 0, 0, 0, 9, 9, 0, 0, 0, 0, 0, 0});
}

TEST_CASE("Weights say what is wrong with a request") {
  tg::Weights<Net> weights = make_net();
  CHECK_THROWS_WITH(weights.at("bias"), ContainsSubstring("no parameter 'bias'. There are: head.weight"));
  CHECK_THROWS_WITH(weights.at("count"), ContainsSubstring("count holds i64, not f32"));
  CHECK_THROWS_WITH(weights.at("blocks.bias")[2], ContainsSubstring("index 2 is out of range"));
  CHECK_THROWS_WITH(weights.at<i64>("count")[0], ContainsSubstring("index 0 is out of range"));
  CHECK_THROWS_WITH(weights.at("head.bias").assign({1, 2, 3}),
                    ContainsSubstring("2 elements, but was given 3"));
  CHECK_THROWS_WITH(tg::Weights<Block>({tg::size<Row>(1)}),
                    ContainsSubstring("the size of column is not known"));
  CHECK_THROWS_WITH(make_net(0), ContainsSubstring("the size of column is 0"));
  const tg::Weights<Net> taken = std::move(weights);
  CHECK_THROWS_WITH(weights.names(), ContainsSubstring("moved from"));  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("randomize gives the matrices normal values that follow the seed") {
  const auto randomized = [](std::uint64_t seed) {
    tg::Weights<Net> weights = make_net(2000);
    weights.randomize(seed, 0.5);
    return weights;
  };
  const tg::Weights<Net> weights = randomized(1);
  const Numbers values = numbers(weights.at("blocks.weight"));
  const auto count = static_cast<double>(values.size());
  // Five standard errors.
  CHECK(std::abs(std::reduce(values.begin(), values.end()) / count) < 5 * 0.5 / std::sqrt(count));
  const double variance = std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / count;
  CHECK(std::abs(variance - 0.25) < 5 * 0.25 * std::sqrt(2 / count));
  CHECK((numbers(weights.at("blocks.bias")) == Numbers(4000, 0)));
  CHECK((numbers(weights.at("head.weight")) != numbers(weights.at("blocks.weight")[0])));
  CHECK((numbers(randomized(1).at("blocks.weight")) == values));
  CHECK((numbers(randomized(2).at("blocks.weight")) != values));
}

TEST_CASE("layers that are randomized one at a time differ, as in the whole") {
  tg::Weights<Net> whole = make_net(), parts = make_net();
  whole.at("blocks.weight").randomize(1, 1);
  for (const Index layer : {0, 1}) parts.at("blocks.weight")[layer].randomize(1, 1);
  CHECK(parts.at("blocks.weight").values() == whole.at("blocks.weight").values());
}

TEST_CASE("a budget is read from text") {
  const auto limit = [](const std::string& text) { return tg::Budget(text).limit(1000); };
  CHECK(limit("4096") == 4096);
  CHECK(limit("256MiB") == 256 << 20);
  CHECK(limit(" 1.5 GB ") == 1'500'000'000);
  CHECK(limit("12.5%") == 125);
  CHECK(limit("1e300TiB") == tg::Budget().limit(1000));
  CHECK(tg::Budget::percent(50).limit(1000) == tg::Budget::bytes(500).limit(0));
  for (const char* text : {"", "MiB", "1 XB", "1MiB 2", "nan", "1,5GB"}) {
    CHECK_THROWS_WITH(limit(text), ContainsSubstring("cannot read the budget"));
  }
  for (const char* text : {"0", "-1MiB", "0%"}) CHECK_THROWS_WITH(limit(text), ContainsSubstring("above 0"));
}

TEST_CASE("a mesh shape is read from text") {
  const tg::MeshShape mesh("dp=2, tp=3");
  CHECK(mesh.ranks() == 6);
  CHECK(mesh.axes().at("tp") == 3);
  CHECK(tg::MeshShape("").ranks() == 1);
  for (const char* text : {"dp", "dp=", "dp=0", "dp=2x", "dp=1.5", "dp=2,,tp=2", "dp=99999999999999999999"}) {
    CHECK_THROWS_WITH(tg::MeshShape(text), ContainsSubstring("cannot read the mesh"));
  }
  CHECK_THROWS_WITH(tg::MeshShape("dp=2,dp=3"), ContainsSubstring("names dp twice"));
  CHECK_THROWS_WITH(tg::MeshShape("dp=2048,tp=2048"), ContainsSubstring("more than"));
}

}  // namespace
