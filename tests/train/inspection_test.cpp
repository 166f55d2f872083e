// What a trainer shows of a step, how parameters are chosen and started, and the search for a NaN.
#include "support/errors.hpp"
#include "support/small_model.hpp"

namespace {

using namespace small_model;
using tg::test::error_of;

constexpr auto loss_and_gradient(Net w, Value<i64, Row> ids, Value<f64, Row> targets) {
  const auto value = loss(w, ids, targets);
  return std::tuple{value, tg::grad(value, w), targets * 2};
}

TEST_CASE("a trainer's gradient is that of a model, before clipping, over micro-batches and on any mesh") {
  const Batch all = batch(0), head = batch(0, 2), tail = batch(2, 4);
  Run alone(tg::Sgd{});
  auto program = tg::bind<loss_and_gradient>(alone.weights, {.sizes = sizes()});
  const auto [value, gradient, doubled] = program(all.ids, all.targets);
  CHECK(gradient.names() == alone.weights.names());
  CHECK(gradient.at("blocks.up").sizes() == std::vector<Index>{2, 5, 7});
  CHECK(numbers(gradient.at("unused")) == Numbers(7, 0));
  CHECK(doubled(1) == 2 * all.targets(1));
  for (const int zero : {0, 2, 3}) {
    const auto step = [&](tg::Options options, int /*rank*/) {
      options.zero = zero;
      options.clip = 1e-3;
      Run run(tg::AdamW{}, options);
      run.trainer.accumulate(head.ids, head.targets, 2);
      run.trainer.step(tail.ids, tail.targets, 4);
      const auto found = run.trainer.gradient("blocks.up")[1].gathered(*options.communicator);
      return Numbers(found.begin(), found.end());
    };
    for (const Numbers& found : on_ranks("x=2,y=2", sizes(), step))
      CHECK_THAT(found, Near(numbers(gradient.at("blocks.up")[1]), 1e-5));
  }
  CHECK_THROWS_WITH(alone.trainer.gradient("table"), ContainsSubstring("only after a step"));
  alone.trainer.step(all.ids, all.targets);
  CHECK_THAT(numbers(alone.trainer.gradient<f64>("head")), Near(numbers(gradient.at<f64>("head")), 1e-6));
  CHECK_THROWS_WITH(alone.trainer.gradient("unused"), ContainsSubstring("unused has no gradient"));
  alone.trainer.accumulate(head.ids, head.targets);
  CHECK_THROWS_WITH(alone.trainer.gradient("table"), ContainsSubstring("only after a step"));
}

TEST_CASE("wildcards choose parameters, and `trainable` freezes the others") {
  const auto changed = [](tg::Options options) {
    options.sizes = sizes();
    Run before(tg::Sgd{}, options), after(tg::Sgd{.lr = 0.1}, options);
    after.trainer.step(batch(0).ids, batch(0).targets);
    std::string names;
    for (const char* name : {"table", "blocks.up", "blocks.bias", "blocks.down"})
      names +=
          before.weights.at(name).values() == after.weights.at(name).values() ? "" : std::string(name) + ";";
    return names;
  };
  CHECK(changed({.frozen = {"*.bias", "t*e"}}) == "blocks.up;blocks.down;");
  CHECK(changed({.trainable = {"bl*s"}}) == "blocks.up;blocks.bias;blocks.down;");
  CHECK(changed({.frozen = {"*up"}, .trainable = {"blocks.*"}}) == "blocks.bias;blocks.down;");
  CHECK_THROWS_WITH(changed({.trainable = {"*.bia"}}), ContainsSubstring("no parameter '*.bia'"));
}

struct Tap : tg::Dim<"tap", 3> {};
struct Mixed {
  BOOST_HANA_DEFINE_STRUCT(Mixed, (Value<f32, Flat, Column>, table), (Value<f32, Depth, Tap, Column>, filter),
                           (tg::BatchNorm<Depth>, norm), (Value<f32, Depth>, gain),
                           (Value<f32, Depth>, bias));
};

constexpr auto mixed(Mixed w, Value<i64, Row> ids) {
  const auto maps = tg::conv<Column>(tg::gather<Flat>(w.table, ids), w.filter,
                                     tg::Window<tg::Slide<Row, Tap>>{.padding = 1});
  return tg::layer_norm<Depth>(tg::batch_norm(maps, w.norm), w.gain, w.bias);
}

double root_mean_square(const Numbers& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                   static_cast<double>(values.size()));
}

TEST_CASE("initialize tells filters, tables, gains and biases apart, and has PyTorch's fans") {
  tg::Weights<Mixed> weights({tg::size<Flat>(100), tg::size<Column>(40), tg::size<Depth>(60)});
  const auto deviation = [&](const char* name) { return root_mean_square(numbers(weights.at(name))); };
  for (const std::string& name : weights.names()) weights.at(name).fill(7);
  tg::initialize<mixed>(weights, 1, {.gain = 2, .embedding = 0.5});
  CHECK_THAT((Numbers{deviation("filter") / (2 * std::sqrt(2.0 / (120 + 180))), deviation("table") / 0.5}),
             Near({1, 1}, 0.02));
  CHECK(std::ranges::max(weights.at("filter").values()) <= 2 * std::sqrt(6.0 / (120 + 180)));
  for (const char* name : {"norm.weight", "norm.running_var", "gain"})
    CHECK(numbers(weights.at(name)) == Numbers(60, 1));
  for (const char* name : {"norm.bias", "norm.running_mean", "bias"})
    CHECK(numbers(weights.at(name)) == Numbers(60, 0));
  tg::initialize<mixed>(weights, 1, {.scheme = tg::Init::kaiming_normal});
  CHECK_THAT(Numbers{deviation("filter") / std::sqrt(2.0 / 120)}, Near({1}, 0.02));
  CHECK(std::ranges::max(weights.at("filter").values()) > 3 * std::sqrt(2.0 / 120));
}

struct In : tg::Dim<"in", 32> {};
struct Out : tg::Dim<"out", 64> {};
struct More : tg::Dim<"more", 64> {};
struct Both : tg::Dim<"both", 128> {};
using Matrix = Value<f32, In, Out>;
using Filter = Value<f32, Tap, In, Out>;
struct Derived {
  BOOST_HANA_DEFINE_STRUCT(Derived, (Matrix, joined), (Value<f32, In, More>, appended), (Matrix, halved),
                           (Matrix, centered), (Matrix, dropped), (Matrix, normed), (Matrix, summed),
                           (Filter, experts), (Filter, masked), (Filter, flipped), (Value<f32, Out>, length),
                           (Value<f32, In>, excess), (Value<f32, In>, decayed));
};

constexpr auto derived(Derived w, Value<f32, Row, In> x, Value<i64, Row> ids) {
  const auto times = [&](auto matrix) { return tg::sum(tg::contract<In>(x, matrix)); };
  const auto slid = [&](Filter filter) {
    return tg::sum(tg::conv<In>(x, filter, tg::Window<tg::Slide<Row, Tap>>{.padding = 1}));
  };
  return times(tg::concat<Both, Out, More>(w.joined, w.appended)) + times(w.halved / 2) +
         times(w.centered - tg::mean<In>(w.centered)) + times(tg::dropout(w.dropped, 0.1)) +
         times(w.normed / tg::sqrt(tg::sum<In>(w.normed * w.normed)) * w.length) +
         tg::sum(tg::tanh(tg::sum<In>(x * w.summed))) + times(tg::gather<Tap>(w.experts, ids)) +
         slid(w.masked * (tg::iota<Tap>(x) < 2)) + slid(tg::flip<Tap>(w.flipped)) +
         tg::sum(x * (1 + w.excess) + w.decayed) + tg::sum(w.decayed * w.decayed);
}

TEST_CASE("initialize follows a parameter through the ops that make a weight of it") {
  tg::Weights<Derived> weights(tg::Sizes{});
  tg::initialize<derived>(weights, 1, {.scheme = tg::Init::kaiming_normal});
  for (const std::string name : {"joined", "appended", "halved", "centered", "dropped", "normed", "summed",
                                 "experts", "masked", "flipped"}) {
    CAPTURE(name);
    const double fan_in = name == "masked" || name == "flipped" ? 3 * 32 : 32;
    CHECK_THAT(Numbers{root_mean_square(numbers(weights.at(name))) / std::sqrt(2 / fan_in)}, Near({1}, 0.05));
  }
  CHECK(numbers(weights.at("length")) == Numbers(64, 1));
  for (const char* name : {"excess", "decayed"}) CHECK(numbers(weights.at(name)) == Numbers(32, 0));
}

struct Scale {
  BOOST_HANA_DEFINE_STRUCT(Scale, (Value<f32>, factor));
};

constexpr int line_of_root = __LINE__ + 3;
constexpr auto rooted(Scale w, Value<f32, Row> x) {
  const auto scaled = tg::shard_tensor<Line, S<Row>>(x) * w.factor;
  const auto roots = tg::sqrt(scaled);
  const auto total = tg::sum(roots * roots);
  return std::tuple{tg::tanh(total), roots};
}

TEST_CASE("check_nan names the first op that makes a NaN, on every rank, and the step changes nothing") {
  const std::string site = "inspection_test.cpp:" + std::to_string(line_of_root);
  for (const char* mesh : {"x=1", "x=2"}) {
    const auto messages = [](tg::Options options, int /*rank*/) {
      options.check_nan = true;
      auto weights = tg::weights_for<rooted>(options);
      weights.at("factor").fill(1);
      auto trainer = tg::bind<rooted>(weights, tg::Sgd{.lr = 1}, options);
      std::vector<std::string> found = {error_of([&] { std::ignore = trainer.results(); })};
      for (const f32 last : {-1.0F, 0.0F, NAN})
        found.push_back(error_of([&] { trainer.step(Tensor<f32, Row>({2}, {1, last})); }));
      trainer.step(Tensor<f32, Row>({2}, {4, 9}));
      const auto [loss, roots] = trainer.results();
      found.push_back(tg::detail::text(loss(), " ", roots(0), " ", roots(1)));
      return found;
    };
    for (const auto& found : on_ranks(mesh, {tg::size<Row>(2)}, messages)) {
      CHECK_THAT(found[0], ContainsSubstring("results only after a batch"));
      CHECK(found[1] == "tgraph: sqrt, at " + site + ", makes a NaN.");
      CHECK(found[2] == "tgraph: div, in the gradient of " + site + ", makes a NaN.");
      CHECK_THAT(found[3], ContainsSubstring("mul") && ContainsSubstring("reads a NaN from input 0"));
      CHECK(found[4] == "1 2 3");
    }
  }
  tg::Eager eager({.check_nan = true});
  CHECK_THROWS_WITH(tg::log(eager(Tensor<f32, Row>({1}, {-1}))),
                    ContainsSubstring("log, at inspection_test.cpp"));
}

}  // namespace
