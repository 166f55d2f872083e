// Layers by index, with outputs and state of their own; arrays of parameters; and several structs.
#include <tgraph/io/checkpoint.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;
using Vector = Value<f64, Row>;

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Vector, scale));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Stacked<Layer, Block>, blocks), (std::array<Block, 2>, heads));
};

constexpr auto layered(Net w, Vector x, Value<f64, Row, Layer>& seen) {
  const auto [last, outputs] =
      tg::repeat(w.blocks, x, seen, [](Block block, Vector state, auto own, auto index) {
        const Vector next = state * block.scale + tg::cast<f64>(index);
        return std::pair(next, std::tuple(own + next, tg::sum(next)));
      });
  seen = std::get<0>(outputs);
  const auto again = tg::repeat(
      w.blocks, x, [](Block, Vector state, Value<i64> index) { return state + tg::cast<f64>(index); });
  return std::tuple{last * w.heads[1].scale + w.blocks[2].scale, std::get<1>(outputs), seen, again};
}

const tg::Sizes sizes = {tg::size<Row>(2), tg::size<Layer>(3)};

tg::Weights<Net> counted(const tg::Sizes& given = sizes) {
  tg::Weights<Net> weights(given);
  weights.at<f64>("blocks.scale").assign({1, 2, 3, 4, 5, 6});
  weights.at<f64>("heads.1.scale").fill(10);
  return weights;
}

TEST_CASE("repeat gives each layer its index and its own state, and stacks its outputs") {
  const tg::Weights<Net> weights = counted();
  CHECK(weights.names() == std::vector<std::string>{"blocks.scale", "heads.0.scale", "heads.1.scale"});
  const Tensor<f64, Row> x({2}, {1, 1});
  auto program = tg::bind<layered>(weights);
  const Numbers first = {225, 566, 3, 13, 78, 1, 4, 22, 2, 9, 56, 4, 4};
  CHECK(numbers(program(x)) == first);
  CHECK(numbers(std::get<2>(program(x))) == Numbers{2, 8, 44, 4, 18, 112});

  Eagerly e;
  auto seen = e.eager(Tensor<f64, Row, Layer>({2, 3}));
  const Net w = e.eager(weights);
  const auto [last, sums, kept, again] = layered(w, e.eager(x), seen);
  CHECK(numbers(std::tuple{e.eager.read(last), e.eager.read(sums), e.eager.read(kept),
                           e.eager.read(again)}) == first);
  const Net gradient = tg::grad(tg::sum(last), w);
  CHECK(e.read(gradient.blocks[2].scale) == Numbers{41, 91});
  CHECK(e.read(gradient.heads[1].scale) == Numbers{22, 56});
  CHECK_THROWS_WITH(w.blocks[3], ContainsSubstring("layer (3)"));
}

constexpr Vector predict(Net w, Vector x) {
  return w.blocks[1].scale * tg::shard_tensor<Line, S<Row>>(x) + w.heads[1].scale;
}

constexpr Value<f64> distill(Net teacher, Vector x, Net student) {
  return tg::mse_loss(predict(student, x), predict(teacher, x));
}

TEST_CASE("a model takes several structs, whose weights stay those of their own programs") {
  const Tensor<f64, Row> x({2}, {1, -1});
  for (const int zero : {0, 3}) {
    const auto train = [&](tg::Options options, int /*rank*/) {
      options.zero = zero;
      auto teacher = tg::weights_for<predict>(options), student = tg::weights_for<predict>(options);
      teacher.at<f64>("blocks.scale").assign({1, 2, 3, 4, 5, 6});
      auto both = tg::join(teacher, student);
      options.trainable = {"1"};
      auto trainer = tg::bind<distill>(both, tg::Sgd{.lr = 0.25}, options);
      for (int step = 0; step < 50; ++step) trainer.step(x);
      return numbers(
          std::tuple{tg::bind<predict>(student, options)(x), tg::bind<predict>(teacher, options)(x)});
    };
    for (const Numbers& found : on_ranks("x=2", sizes, train)) CHECK_THAT(found, Near({3, -4, 3, -4}, 1e-9));
  }

  // With nothing frozen, they meet half way, and a checkpoint has both.
  tg::Weights<Net> teacher = counted(), student(sizes);
  auto both = tg::join(teacher, student);
  auto trainer = tg::bind<distill>(both, tg::Sgd{.lr = 0.25});
  const tg::test::ScratchFolder folder;
  tg::save_checkpoint(folder.path(), trainer);
  trainer.step(x);
  CHECK(numbers(tg::bind<predict>(student)(x)) == Numbers{6.5, 3});
  CHECK(numbers(tg::bind<predict>(teacher)(x)) == Numbers{6.5, 3});
  tg::load_checkpoint(folder.path(), trainer);
  CHECK(teacher.at<f64>("heads.1.scale").values() == Numbers{10, 10});
  CHECK(both.at<f64>("1.heads.1.scale").values() == Numbers{0, 0});
  CHECK(tg::weights_for<distill>({.sizes = sizes}).names() == both.names());

  CHECK_THROWS_WITH(tg::join(teacher, teacher), ContainsSubstring("given twice"));
  tg::Weights<Net> narrow(sizes, tg::DType::bf16), longer({tg::size<Row>(3), tg::size<Layer>(3)});
  CHECK_THROWS_WITH(tg::join(teacher, narrow), ContainsSubstring("dtype"));
  auto uneven = tg::join(teacher, longer);
  CHECK_THROWS_WITH(tg::bind<distill>(uneven, tg::Sgd{}),
                    ContainsSubstring("row has the size 2 in one place and 3"));
}

}  // namespace
