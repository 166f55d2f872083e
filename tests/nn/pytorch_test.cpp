// The layers against PyTorch: values, gradients and second derivatives.
#include "nn/pytorch_values.hpp"
#include "support/ranks.hpp"

namespace {

using namespace typed;

struct N : tg::Dim<"n"> {};
struct G : tg::Dim<"g"> {};
struct C : tg::Dim<"c"> {};
struct O : tg::Dim<"o"> {};
struct H : tg::Dim<"h"> {};
struct W : tg::Dim<"w"> {};
struct D : tg::Dim<"d"> {};
struct H2 : tg::Dim<"h2"> {};
struct W2 : tg::Dim<"w2"> {};
struct D2 : tg::Dim<"d2"> {};
struct Kh : tg::Dim<"kh", 3> {};
struct Kw : tg::Dim<"kw", 2> {};
struct Kd : tg::Dim<"kd", 2> {};
using Window1 = tg::Window<tg::Slide<H, Kh, H2>>;
using Window2 = tg::Window<tg::Slide<H, Kh, H2>, tg::Slide<W, Kw, W2>>;
using Window3 = tg::Window<tg::Slide<H, Kh, H2>, tg::Slide<W, Kw, W2>, tg::Slide<D, Kd, D2>>;

Near pytorch(const std::string& name) { return Near(pytorch_values.at(name), 1e-10); }

double weighted_sum(const Numbers& values) {
  double total = 0, phase = 5;
  for (const double value : values) total += value * std::pow(std::sin(phase += 2.4), 3);
  return total;
}

template <class... Tensors>
void check(const std::string& name, const auto& function, const Tensors&... tensors) {
  CAPTURE(name);
  Eagerly e;
  const std::tuple inputs{e.eager(tensors)...};
  const auto y = std::apply(function, inputs);
  const auto first = tg::grad(tg::sum(tg::tanh(y / 4)), inputs);
  const auto second = tg::grad(std::apply([](auto... g) { return (... + tg::sum(g * g)); }, first), inputs);
  const auto sums = [&](auto... values) { return Numbers{weighted_sum(e.read(values))...}; };
  CHECK_THAT(std::apply(sums, std::tuple_cat(std::tuple(y), first, second)), pytorch(name));
}

TEST_CASE("convolutions agree with PyTorch") {
  check(
      "causal conv1d",
      [](auto x, auto w) {
        return tg::transpose<N, O, H>(
            tg::conv<C>(x, w, tg::Window<tg::Slide<H, Kh>>{.dilation = 2, .padding_before = 4}));
      },
      sample<f64, N, C, H>({2, 3, 9}), sample<f64, O, C, Kh>({4, 3, 3}, 1));
  const auto image = sample<f64, N, C, H, W>({2, 3, 8, 7});
  for (const auto& [name, window] :
       {std::pair("conv2d", Window2{.stride = {2, 1}, .dilation = {1, 2}, .padding = {1, 2}}),
        std::pair("patches", Window2{.stride = {3, 2}})}) {
    check(
        name, [by = window](auto x, auto w) { return tg::transpose<N, O, H2, W2>(tg::conv<C>(x, w, by)); },
        image, sample<f64, O, C, Kh, Kw>({4, 3, 3, 2}, 1));
  }
  check(
      "depthwise", [](auto x, auto w) { return tg::conv(x, w, Window2{.padding = 1}); }, image,
      sample<f64, C, Kh, Kw>({3, 3, 2}, 1));
  check(
      "grouped conv3d",
      [](auto x, auto w) {
        return tg::transpose<N, G, O, H2, W2, D2>(
            tg::conv<C>(x, w, Window3{.stride = {1, 2, 1}, .padding = 1}));
      },
      sample<f64, N, G, C, H, W, D>({2, 2, 3, 5, 4, 3}),
      sample<f64, G, O, C, Kh, Kw, Kd>({2, 4, 3, 3, 2, 2}, 1));
}

TEST_CASE("poolings agree with PyTorch") {
  check(
      "max_pool2d",
      [](auto x) { return tg::max_pool(x, Window2{.stride = 2, .dilation = {1, 2}, .padding = 1}); },
      sample<f64, N, C, H, W>({2, 3, 8, 7}));
  check(
      "max_pool3d", [](auto x) { return tg::max_pool(x, Window3{}); },
      sample<f64, N, C, H, W, D>({2, 3, 5, 4, 3}));
  check(
      "avg_pool1d", [](auto x) { return tg::avg_pool(x, Window1{.stride = 2, .padding = 1}); },
      sample<f64, N, C, H>({2, 3, 9}));
}

TEST_CASE("a GRU agrees with PyTorch") {
  using tg::GruGate;
  for (const tg::Direction direction : {tg::Direction::forward, tg::Direction::backward}) {
    check(
        direction == tg::Direction::forward ? "gru" : "backward gru",
        [&](auto x, auto first, auto... w) {
          return tg::gru<H>(tg::Gru<C, O, f64>{w...}, x, first, direction).second;
        },
        sample<f64, H, N, C>({6, 2, 3}), sample<f64, N, O>({2, 4}, 1),
        sample<f64, C, GruGate, O>({3, 3, 4}, 2), sample<f64, tg::Previous<O>, GruGate, O>({4, 3, 4}, 3),
        sample<f64, GruGate, O>({3, 4}, 4), sample<f64, GruGate, O>({3, 4}, 5));
  }
}

TEST_CASE("an LSTM and group norm agree with PyTorch") {
  using tg::LstmGate;
  check(
      "lstm",
      [](auto x, auto hidden, auto cell, auto... w) {
        return tg::lstm<H>(tg::Lstm<C, O, f64>{w...}, x, std::tuple(hidden, cell)).second;
      },
      sample<f64, H, N, C>({6, 2, 3}), sample<f64, N, O>({2, 4}, 1), sample<f64, N, O>({2, 4}, 2),
      sample<f64, C, LstmGate, O>({3, 4, 4}, 3), sample<f64, tg::Previous<O>, LstmGate, O>({4, 4, 4}, 4),
      sample<f64, LstmGate, O>({4, 4}, 5), sample<f64, LstmGate, O>({4, 4}, 6));
  check(
      "group norm", [](auto x, auto gain, auto bias) { return tg::group_norm<C, Kd, H, W>(x, gain, bias); },
      sample<f64, N, C, H, W>({2, 6, 4, 5}), sample<f64, C>({6}, 1), sample<f64, C>({6}, 2));
}

TEST_CASE("transposed convolutions and resizing agree with PyTorch") {
  const auto image = sample<f64, N, C, H, W>({2, 3, 4, 5});
  const auto filters = sample<f64, C, O, Kh, Kw>({3, 4, 3, 2}, 1);
  for (const bool has_strides : {true, false}) {
    const auto up = [=](auto x, auto w) {
      return tg::transpose<N, O, H2, W2>(
          has_strides ? tg::conv_transpose<C>(
                            x, w, Window2{.stride = {2, 3}, .dilation = {1, 2}, .padding = {1, 0}}, {1, 2})
                      : tg::conv_transpose<C>(x, w, Window2{.padding = {2, 1}}));
    };
    check(has_strides ? "conv_transpose2d" : "conv_transpose2d by ones", up, image, filters);
  }
  check(
      "grouped conv_transpose2d",
      [](auto x, auto w) { return tg::conv_transpose(x, w, Window2{.stride = 2}); }, image,
      sample<f64, C, Kh, Kw>({3, 3, 2}, 1));
  using enum tg::Interpolation;
  for (const Index scale : {2, 3}) {
    check(
        "bilinear by " + std::to_string(scale),
        [=](auto x) { return tg::interpolate<H, H2, W, W2>(x, {scale, linear}); }, image);
  }
  for (const auto mode : {linear, nearest}) {
    check(
        mode == linear ? "bilinear" : "nearest",
        [=](auto x) { return tg::interpolate<H, Kh, W, Kw>(x, {.mode = mode}); },
        sample<f64, N, C, H, W>({2, 3, 7, 1}));
  }
}

TEST_CASE("a large batch of transposed convolutions equals its images' own") {
  const auto images = sample<f64, N, H, C>({9, 700, 3});
  const auto up = [&](Index first, Index count) {
    Eagerly e;
    const tg::TensorView<const f64, N, H, C> part(
        {count, 700, 3}, images.values().subspan(static_cast<std::size_t>(first * 2100),
                                                 static_cast<std::size_t>(count * 2100)));
    return e.read(tg::conv_transpose<C>(e.eager(part), e.eager(sample<f64, C, Kh, O>({3, 3, 40})),
                                        Window1{.stride = 2}));
  };
  Numbers each;
  for (Index n = 0; n < 9; ++n) std::ranges::copy(up(n, 1), std::back_inserter(each));
  CHECK(Near(each).match(up(0, 9)));
}

TEST_CASE("attention with a bias, a scale, a window and packed sequences agrees with PyTorch") {
  struct Key : tg::Alias<H, "key"> {};
  const auto attend = [](auto q, auto k, auto v, auto bias) {
    const auto seen = tg::window_mask<H, Key>(q, 30, 2) & tg::segment_mask<H, Key>(tg::iota<H>(q) / 50);
    const auto mixed = tg::attention<D, Key>(q, k, v, seen, bias, {.scale = 0.3});
    CHECK(tg::detail::ref_of(mixed).node().op->name == "attention");
    return mixed;
  };
  const auto q = sample<f64, N, C, H, D>({2, 3, 70, 5});
  const auto k = sample<f64, N, C, Key, D>({2, 3, 70, 5}, 1), v = sample<f64, N, C, Key, D>({2, 3, 70, 5}, 2);
  check("biased attention", attend, q, k, v, sample<f64, C, H, Key>({3, 70, 70}, 3));
  check("attention with a bias for each key", attend, q, k, v, sample<f64, N, Key>({2, 70}, 3));
}

using Norm = tg::BatchNorm<C, f64>;
using Maps = Value<f64, N, C, H>;

constexpr Maps normalized(const Norm& w, Maps x) {
  return tg::batch_norm(tg::shard_tensor<Line, S<N>>(x), w);
}
constexpr Value<f64> norm_loss(const Norm& w, Maps x, Maps shift) {
  return tg::mean(tg::tanh(normalized(w, x) + shift));
}

TEST_CASE("batch norm trains and evaluates as in PyTorch, with the statistics of all shards") {
  const auto train = [](const tg::Options& options, int /*rank*/) {
    auto weights = tg::weights_for<norm_loss>(options);
    for (const char* name : {"weight", "running_var"}) weights.at<f64>(name).fill(1);
    auto trainer = tg::bind<norm_loss>(weights, tg::Sgd{.lr = 0.5}, options);
    Numbers losses;
    for (int step = 0; step < 3; ++step) {
      auto x = sample<f64, N, C, H>({5, 3, 4}, step);
      for (f64& value : x.values()) value += 2;
      losses.push_back(trainer.step(x, sample<f64, N, C, H>({5, 3, 4}, 9)).loss);
    }
    const double evaluated =
        weighted_sum(numbers(tg::bind<normalized>(weights, options)(sample<f64, N, C, H>({5, 3, 4}))));
    Numbers sums = {weighted_sum(losses)};
    for (const std::string& name : weights.names())
      sums.push_back(weighted_sum(weights.at<f64>(name).values()));
    sums.push_back(evaluated);
    return sums;
  };
  for (const char* mesh : {"x=1", "x=3"}) {
    for (const Numbers& sums : on_ranks(mesh, {tg::size<N>(5), tg::size<C>(3), tg::size<H>(4)}, train))
      CHECK_THAT(sums, pytorch("batch norm"));
  }
}

}  // namespace
