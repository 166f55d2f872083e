// bind_static as users call it, beside bind.
#include "support/heap.hpp"
#include "support/tensors.hpp"

using namespace typed;

namespace {

struct Time : tg::Dim<"time", 5> {};
struct Key : tg::Alias<Time, "key"> {};
struct Word : tg::Dim<"word", 9> {};
struct Embed : tg::Dim<"embed", 12> {};
struct Unit : tg::Dim<"unit", 10> {};
struct Layers : tg::Dim<"layers", 3> {};
struct Past : tg::Dim<"past", 2> {};
struct Tap : tg::Dim<"tap", 3> {};
struct Seen : tg::Dim<"seen"> {};  // its size follows from the others

/// Gives both kinds of weights the same values.
template <class Parameters>
void randomize(tg::Weights<Parameters>& weights, tg::StaticWeights<Parameters>& plain) {
  const std::vector<std::string> names = weights.names();
  for (const std::string& name : names) weights.at(name).randomize(1, 0.3);
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (std::ranges::copy(weights.at(names[I]).values(), plain.template numbered<I>().begin()), ...);
  }(std::make_integer_sequence<int, tg::detail::fixed::Chosen<Parameters>::count>{});
}

struct Softsign {
  static constexpr std::string_view name = "softsign";
  static constexpr auto apply(auto x, auto scale) { return x * scale / (1 + tg::math::abs(x)); }
};

struct Streamer {
  BOOST_HANA_DEFINE_STRUCT(Streamer, (Value<f32, Tap, Word, Embed>, filter), (tg::Gru<Embed, Unit>, gru));
};

constexpr auto stream(const Streamer& w, Value<f32, Past, Word>& history, Value<f32, Time, Word> block,
                      Value<f32, Unit>& memory) {
  const auto seen = tg::concat<Seen, Past, Time>(history, block);
  history = tg::slice<Seen, Past>(seen, 5);
  const auto features = tg::conv<Word>(seen, w.filter, tg::Window<tg::Slide<Seen, Tap, Time>>{});
  const auto [last, all] =
      tg::gru<Time>(w.gru, tg::call<tg::Pointwise<Softsign>>(features, tg::full<f32>(block, 2)), memory);
  memory = last;
  return std::tuple{all, tg::sum(tg::cast<i32>(all > 0))};
}

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Value<f32, Embed>, gain), (Value<f32, Embed, Unit>, up),
                           (Value<f32, Unit, Embed>, down));
};
struct Speller {
  BOOST_HANA_DEFINE_STRUCT(Speller, (Value<f32, Word, Embed>, words), (tg::Stacked<Layers, Block>, blocks));
};

constexpr Value<f32, Time, Embed> spell(const Speller& w, Value<i64, Time> tokens, Value<f32, Embed>& total) {
  using Rows = Value<f32, Time, Embed>;
  total = total + 1;
  return tg::repeat(w.blocks, tg::gather<Word>(w.words, tokens) + total, [](Block block, Rows x) -> Rows {
    const Rows normal = tg::rms_norm<Embed>(x, block.gain);
    const auto keys = tg::rename<Time, Key>(normal);
    x = x + tg::attention<Embed, Key>(normal, keys, keys, tg::causal_mask<Time, Key>(x));
    return x + tg::contract<Unit>(tg::gelu_tanh(tg::contract<Embed>(x, block.up)), block.down);
  });
}

struct Length : tg::Dim<"length", 203> {};

constexpr Value<f32, Length> smooth(Value<f32, Length> x) {
  constexpr tg::Window<tg::Slide<Length, Tap>> window{.padding = 1};
  return tg::sum<Embed>(tg::avg_pool(tg::max_pool(tg::sin(x * tg::iota<Embed, f32>(x)), window), window));
}

constexpr Value<f32, Unit> doubled(Value<f32, Unit> x) { return x + x; }

struct Tuned {
  BOOST_HANA_DEFINE_STRUCT(Tuned, (Value<f32, Word, Embed>, words), (tg::BatchNorm<Embed>, norm),
                           (tg::Stacked<Layers, Block>, blocks));
};

constexpr Value<f32> loss(const Tuned& w, Value<i64, Time> tokens, Value<i64, Time> labels) {
  using Rows = Value<f32, Time, Embed>;
  const Rows last = tg::repeat(
      w.blocks, tg::batch_norm(tg::gather<Word>(w.words, tokens), w.norm), [](Block block, Rows x) -> Rows {
        return x +
               tg::contract<Unit>(tg::dropout(tg::tanh(tg::contract<Embed>(x, block.up)), 0.25), block.down);
      });
  return tg::cross_entropy<Word>(tg::contract<Embed>(last, w.words), labels);
}

constexpr Value<f32> fit(const Speller& w, Value<f32, Embed> x) {
  const auto last =
      tg::repeat(w.blocks, x, [](Block block, Value<f32, Embed> row) { return row * block.gain; });
  return tg::sum(tg::tanh(tg::contract<Embed>(last, w.words)));
}

Numbers all_of(const auto& weights) {
  Numbers all;
  for (const std::string& name : weights.names())
    std::ranges::copy(weights.at(name).values(), std::back_inserter(all));
  return all;
}

Numbers of(const tg::StepResult& step) { return {step.loss, step.grad_norm, step.skipped ? 1.0 : 0.0}; }

}  // namespace

TEST_CASE("a static program carries state as bind's does, and takes no memory", "[static]") {
  tg::Weights<Streamer> weights;
  tg::StaticWeights<Streamer> plain;
  randomize(weights, plain);
  auto expected = tg::bind<stream>(weights);
  auto program = tg::bind_static<stream>(plain);
  static_assert(decltype(program)::arena_bytes <= 2048);
  for (int call = 0; call < 4; ++call) {
    if (call == 3) program.reset_state(), expected.reset_state();
    const auto block = sample<f32, Time, Word>({5, 9}, call);
    auto copy = program;
    const auto [all, count] = program(block);
    const auto [true_all, true_count] = expected(block);
    CHECK_THAT(numbers(all), Near(numbers(true_all), 1e-5));
    CHECK(count() == true_count());
    CHECK(support::heap_use_of([&] { copy(block); }).calls == 0);
  }
}

TEST_CASE("a static program reads Weights where they lie, and a bad index changes nothing", "[static]") {
  auto weights = tg::weights_for<spell>({});
  auto expected = tg::bind<spell>(weights);
  auto program = tg::bind_static<spell>(weights);
  for (const std::string& name : weights.names()) weights.at(name).randomize(1, 0.3);
  const Tensor<i64, Time> tokens({5}, {3, 8, 0, 3, 1});
  CHECK_THAT(numbers(program(tokens)), Near(numbers(expected(tokens)), 1e-5));
  CHECK_THROWS_WITH(program(std::array<i64, 5>{0, 9, 0, -1, 0}),
                    ContainsSubstring("out of range: 9, for a dimension of size 9"));
  CHECK(program.error() != nullptr);
  CHECK_THAT(numbers(program(tokens)), Near(numbers(expected(tokens)), 1e-5));
  CHECK(program.error() == nullptr);
  CHECK_THROWS_WITH(tg::bind_static<spell>(tg::Weights<Speller>({}, tg::DType::bf16)),
                    ContainsSubstring("words is stored as bf16"));
}

TEST_CASE("a static program meets a budget with overlapping tiles", "[static]") {
  constexpr Index plain = decltype(tg::bind_static<smooth>())::arena_bytes;
  auto program = tg::bind_static<smooth, plain / 4>();
  static_assert(decltype(program)::arena_bytes <= plain / 4);
  const auto x = sample<f32, Length>({203});
  CHECK_THAT(numbers(program(x)), Near(numbers(tg::bind<smooth>()(x)), 1e-5));
}

TEST_CASE("a static program takes arrays, but not its own result", "[static]") {
  const f32 x[10] = {1, 2};
  auto program = tg::bind_static<doubled>();
  CHECK(program(x)(1) == 4);
  CHECK(program(std::span(x))(0) == 2);
  CHECK_THROWS_WITH(program(program(x)), ContainsSubstring("a result of the same program"));
  const auto kept = tg::bind_static<doubled>()(x);
  static_assert(is<decltype(kept), Tensor<f32, Unit>>);
  CHECK(program(kept)(1) == 8);
}

TEST_CASE("a static trainer steps as bind's does", "[static]") {
  tg::Weights<Tuned> weights, same;
  for (const std::string& name : weights.names())
    weights.at(name).randomize(1, 0.3), same.at(name).randomize(1, 0.3);
  constexpr tg::AdamW rule{.lr = 0.01, .eps = 1e-3, .weight_decay = 0.1};
  auto expected =
      tg::bind<loss>(same, rule, {.clip = 0.5, .no_decay = {"words"}, .frozen = {"norm.bias"}, .seed = 7});
  auto trainer = tg::bind_static<loss, tg::no_budget, "norm.bias">(
      weights, rule, {.clip = 0.5, .no_decay = {"words"}, .seed = 7});
  const Tensor<i64, Time> a({5}, {3, 8, 0, 3, 1}), b({5}, {2, 2, 7, 5, 4}),
      unlabelled({5}, {-100, -100, -100, -100, -100});
  const auto both = [&](const auto& act) {
    const Numbers truth = act(expected);
    CHECK_THAT(act(trainer), Near(truth, 1e-5));
    CHECK_THAT(all_of(weights), Near(all_of(same), 1e-5));
  };
  both([&](auto& one) { return of(one.step(a, b)); });
  both([&](auto& one) {
    return Numbers{one.accumulate(b, a, 3), one.accumulate(a, a, 0), one.accumulate(a, unlabelled)};
  });
  trainer.rule().lr = expected.optimizer().rule<tg::AdamW>().lr = 0.02;
  both([&](auto& one) { return of(one.step(a, b, 2)); });
  both([&](auto& one) { return of(one.step(a, unlabelled)); });
  both([&](auto& one) {
    one.accumulate(a, b);
    CHECK_THROWS_WITH(one.step(Tensor<i64, Time>({5}, {0, 0, 0, 0, 99}), b),
                      ContainsSubstring("out of range"));
    return of(one.step(b, b));
  });
  CHECK(support::heap_use_of([&] { trainer.step(a, b); }).calls == 0);
  CHECK_THROWS_WITH(
      (tg::bind_static<loss, tg::no_budget, "norm.bias">(weights, rule, {.no_decay = {"word"}})),
      ContainsSubstring("no parameter 'word'"));
}

TEST_CASE("a static trainer changes only what its weights hold, and skips a step that is not finite",
          "[static]") {
  tg::Weights<Speller> weights;
  tg::StaticWeights<Speller> base;
  randomize(weights, base);
  const Numbers first(base.at<"blocks.gain">().begin(), base.at<"blocks.gain">().end());
  tg::StaticWeights<Speller, "blocks"> tuned(std::as_const(base));
  auto expected = tg::bind<fit>(weights, tg::Lamb{.lr = 0.1}, {.frozen = {"words"}});
  auto trainer = tg::bind_static<fit>(tuned, tg::Lamb{.lr = 0.1});
  auto x = sample<f32, Embed>({12});
  for (int step = 0; step < 3; ++step) CHECK_THAT(of(trainer.step(x)), Near(of(expected.step(x)), 1e-5));
  x(0) = std::numeric_limits<f32>::quiet_NaN();
  CHECK(trainer.step(x).skipped);
  const auto gain = tuned.at<"blocks.gain">();
  CHECK_THAT(Numbers(gain.begin(), gain.end()), Near(numbers(weights.at("blocks.gain")), 1e-5));
  CHECK(std::ranges::equal(base.at<"blocks.gain">(), first));
  CHECK(tuned.at<"words">().data() == base.at<"words">().data());
}
