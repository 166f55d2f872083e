// Adapters and optional parameters, against models that have them written out.
#include <tgraph/io/weights.hpp>

#include "support/files.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct Thin : tg::Dim<"lora_rank"> {};
constexpr tg::Setting biased{"biased", 0};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f64, Column, Depth>, up), (Value<f64, Depth, Column>, weight),
                           (Value<f64, Column>, bias));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (tg::Stacked<Layer, Block>, blocks), (Value<f64, Flat, Column>, tied));
};
struct Factors {
  BOOST_HANA_DEFINE_STRUCT(Factors, (Value<f64, Layer, Thin, Column>, a),
                           (Value<f64, Layer, Depth, Thin>, b));
};
using Rows = Value<f64, Row, Column>;

constexpr Rows block(Block w, Rows x, auto more) {
  w.up = tg::shard_tensor<Grid, R, S<Depth>>(w.up);
  const Rows y = tg::chunked<Row>(x, 2, [&]() -> Rows {
    return tg::contract<Depth>(tg::tanh(more(tg::contract<Column>(x, w.up), x)), w.weight);
  });
  return tg::if_set(biased, y + w.bias, y);
}

constexpr Value<f64> score(Net w, Rows x) {
  const auto scores = tg::contract<Column>(x, w.tied) * tg::sum<Column>(w.tied);
  return tg::mean(scores * scores);
}

constexpr Value<f64> plain(Net w, Rows x) {
  const auto one = [](Block b, Rows in) { return block(b, in, [](auto y, Rows /*x*/) { return y; }); };
  return score(w, one(w.blocks[1], tg::repeat(w.blocks, tg::shard_tensor<Grid, S<Row>, R>(x), one)));
}

constexpr Value<f64> written_out(Net w, Factors f, Rows x) {
  const auto one = [](Block b, Rows in, auto own) {
    return block(b, in, [&](auto y, Rows part) {
      return y + 1.5 * tg::contract<Thin>(tg::contract<Column>(part, std::get<0>(own)), std::get<1>(own));
    });
  };
  return score(w, one(w.blocks[1], tg::repeat(w.blocks, x, std::tuple{f.a, f.b}, one),
                      std::tuple{tg::take<Layer>(f.a, 1), tg::take<Layer>(f.b, 1)}));
}

struct Variation {
  [[nodiscard]] tg::Weights<Net> weights(const tg::Options& options) const {
    auto made = tg::weights_for<plain>(options);
    made.randomize(1, 0.5);
    return made;
  }

  const tg::Sizes sizes = {tg::size<Row>(5), tg::size<Column>(4), tg::size<Depth>(7), tg::size<Flat>(3),
                           tg::size<Layer>(2)};
  const tg::Lora lora{.rank = 2, .alpha = 3, .targets = {"*.up"}};
  const Tensor<f64, Row, Column> x = sample<f64, Row, Column>({5, 4});
};

TEST_CASE_METHOD(Variation,
                 "LoRA trains as its factors would if the model had them, on any mesh and ZeRO stage") {
  const auto losses = [&](auto trainer) {
    return Numbers{trainer.step(x).loss, trainer.step(x).loss, trainer.step(x).grad_norm,
                   trainer.step(x).loss};
  };
  tg::Weights<Net> base = weights({.sizes = sizes}), adapted = weights({.sizes = sizes, .lora = lora});
  tg::Weights<Factors> factors(
      {tg::size<Layer>(2), tg::size<Thin>(2), tg::size<Column>(4), tg::size<Depth>(7)});
  factors.at<f64>("a").assign(adapted.at<f64>("blocks.up.lora_A").values());
  auto both = tg::join(base, factors);
  const Numbers expected =
      losses(tg::bind<written_out>(both, tg::Sgd{.lr = 0.1}, {.sizes = sizes, .trainable = {"1"}}));
  CHECK(expected[3] < expected[0] - 1e-3);
  CHECK_THAT(losses(tg::bind<plain>(adapted, tg::Sgd{.lr = 0.1}, {.sizes = sizes})), Near(expected));
  CHECK_THAT(adapted.at<f64>("blocks.up.lora_B").values(), Near(factors.at<f64>("b").values()));
  CHECK(adapted.at<f64>("blocks.up").values() == base.at<f64>("blocks.up").values());
  CHECK_THAT(Numbers{tg::bind<plain>(adapted, {.sizes = sizes})(x)()},
             Near(Numbers{tg::bind<written_out>(both, {.sizes = sizes})(x)()}));
  for (const int zero : {0, 3}) {
    for (const Numbers& found : on_ranks("x=2,y=2", sizes, [&](tg::Options options, int /*rank*/) {
           options.lora = lora, options.zero = zero;
           tg::Weights<Net> own = weights(options);
           return losses(tg::bind<plain>(own, tg::Sgd{.lr = 0.1}, options));
         }))
      CHECK_THAT(found, Near(expected));
  }
}

TEST_CASE_METHOD(Variation,
                 "LoRA takes every linear layer by default, and `trainable` may add to what trains") {
  const tg::Options options{.sizes = sizes, .lora = {.rank = 1}, .trainable = {"tied", "*.lora_*"}};
  tg::Weights<Net> all = weights(options);
  CHECK(all.names() == std::vector<std::string>{"blocks.up", "blocks.weight", "tied", "blocks.up.lora_A",
                                                "blocks.up.lora_B", "blocks.lora_A", "blocks.lora_B"});
  const auto first = all.at<f64>("blocks.lora_A").values();
  tg::initialize<plain>(all, 1);
  const tg::test::ScratchFolder folder;
  tg::save_weights(weights({.sizes = sizes}), folder / "base");
  tg::load_weights(all, tg::SafetensorsFile(folder / "base"));
  CHECK((all.at<f64>("blocks.lora_A").values() == first && first[0] != 0));
  auto trainer = tg::bind<plain>(all, tg::Sgd{}, options);
  trainer.step(x);
  CHECK((trainer.gradient<f64>("tied").values()[0] != 0 &&
         trainer.gradient<f64>("blocks.lora_B").values()[0] != 0));
  CHECK_ERROR(trainer.gradient<f64>("blocks.up"), "has no gradient");
  CHECK(tg::plan_for<plain>(tg::Sgd{}, options).state_bytes == trainer.plan().state_bytes);
}

TEST_CASE_METHOD(Variation, "a setting decides whether weights have a parameter, and then the weights do") {
  tg::Weights<Net> with = weights({.sizes = sizes, .settings = {{"biased", 1}}}),
                   without = weights({.sizes = sizes});
  CHECK_ERROR(without.at("blocks.bias"), "no parameter 'blocks.bias'");
  const double unbiased = tg::bind<plain>(without, {.sizes = sizes})(x)();
  CHECK_THAT(Numbers{tg::bind<plain>(with, {.sizes = sizes})(x)()}, Near({unbiased}));
  with.at<f64>("blocks.bias").fill(0.5);
  const double shifted = tg::bind<plain>(with, {.sizes = sizes})(x)();
  CHECK(std::abs(shifted - unbiased) > 1e-3);
  tg::Weights<Net> whole(sizes);
  for (const std::string& name : whole.names()) whole.at<f64>(name).assign(with.at<f64>(name).values());
  CHECK_THAT(Numbers{tg::bind<plain>(whole, {.sizes = sizes})(x)()}, Near({unbiased}));
  CHECK_THAT(
      Numbers{tg::bind<plain>(whole, tg::Sgd{}, {.sizes = sizes, .settings = {{"biased", 1}}}).step(x).loss},
      Near({shifted}));
  CHECK_ERROR(tg::bind<plain>(without, {.sizes = sizes, .settings = {{"biased", 1}}}),
              "the weights were made with 0");
}

TEST_CASE_METHOD(Variation, "what cannot have an adapter, or would ignore one, is refused") {
  CHECK_ERROR(weights({.sizes = sizes, .lora = {.rank = 1, .targets = {"tied"}}}),
              "tied is none, since the model reads it by sum");
  CHECK_ERROR(weights({.sizes = sizes, .lora = {.rank = 1, .targets = {"down"}}}), "no parameter 'down'");
  CHECK_ERROR(weights({.sizes = sizes, .lora = {.targets = {"blocks"}}}), "LoRA's rank is 0");
  CHECK_ERROR(tg::bind<plain>(weights({.sizes = sizes}), {.sizes = sizes, .lora = lora}),
              "the weights have no adapters");
  auto adapted = weights({.sizes = sizes, .lora = lora}),
       other = weights({.sizes = sizes, .lora = {2, 5, lora.targets}});
  CHECK_ERROR(tg::bind<plain>(other, {.sizes = sizes, .lora = lora}), "another rank or alpha");
  const tg::test::ScratchFolder folder;
  tg::save_weights(adapted, folder / "adapted");
  CHECK_ERROR(tg::load_weights(other, tg::SafetensorsFile(folder / "adapted")), "alpha over rank of 1.5");
  CHECK_ERROR(tg::Eager()(weights({.sizes = sizes, .lora = lora})), "these weights have adapters");
}

}  // namespace
