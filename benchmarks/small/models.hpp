// Small models that take one sample in a call, each as a tgraph model and as xsimd loops for its exact sizes.
#pragma once

#include <tgraph/static.hpp>

namespace small {

namespace tg = tgraph;
using tg::f32, tg::Index, tg::Value;

struct Input : tg::Dim<"input", 11> {};
struct Output : tg::Dim<"output", 16> {};
struct Tap : tg::Dim<"tap", 3> {};
struct Past : tg::Dim<"past", 2> {};
struct Now : tg::Dim<"now", 1> {};
struct Seen : tg::Dim<"seen", 3> {};

/// The widest vector of which `Count` values are a whole number.
template <Index Count, std::size_t Lanes = xsimd::batch<f32>::size>
struct VectorFor
    : std::conditional_t<Count % Index{Lanes} == 0, std::type_identity<xsimd::make_sized_batch_t<f32, Lanes>>,
                         VectorFor<Count, Lanes / 2>> {};

/// y = then(bias + x weight), with up to eight vectors of sums in registers.
template <Index In, Index Out>
[[gnu::always_inline]] inline void linear(const f32* x, const f32* weight, const f32* bias, f32* y,
                                          const auto& then) {
  using Vector = typename VectorFor<Out>::type;
  constexpr Index lanes = Vector::size, all = Out / lanes;
  constexpr Index count = [] {
    Index most = 8;
    while (all % most != 0) --most;
    return most;
  }();
  for (Index first = 0; first < Out; first += count * lanes) {
    [&]<Index... J>(std::integer_sequence<Index, J...>) __attribute__((always_inline)) {
      Vector sums[] = {Vector::load_unaligned(bias + first + J * lanes)...};
      for (Index k = 0; k < In; ++k)
        ((sums[J] = xsimd::fma(Vector(x[k]), Vector::load_unaligned(weight + k * Out + first + J * lanes),
                               sums[J])),
         ...);
      (then(sums[J]).store_unaligned(y + first + J * lanes), ...);
    }(std::make_integer_sequence<Index, count>{});
  }
}

inline constexpr auto as_is = [](auto x) { return x; };
inline constexpr auto rectified = [](auto x) { return xsimd::max(x, decltype(x)(0.0F)); };

template <Index Width>
struct Mlp {
  struct Hidden : tg::Dim<"hidden", Width> {};
  struct Second : tg::Dim<"second", Width> {};
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Input, Hidden>, w1), (Value<f32, Hidden>, b1),
                             (Value<f32, Hidden, Second>, w2), (Value<f32, Second>, b2),
                             (Value<f32, Second, Output>, w3), (Value<f32, Output>, b3));
  };
  static constexpr Value<f32, Output> model(const Net& w, Value<f32, Input> x) {
    const auto first = tg::relu(tg::contract<Input>(x, w.w1) + w.b1);
    const auto second = tg::relu(tg::contract<Hidden>(first, w.w2) + w.b2);
    return tg::contract<Second>(second, w.w3) + w.b3;
  }

  /// `w` has the parameters in their order.
  void by_hand(const f32* const* w, const f32* x, f32* y) {
    alignas(64) f32 first[Width], second[Width];
    linear<11, Width>(x, w[0], w[1], first, rectified);
    linear<Width, Width>(first, w[2], w[3], second, rectified);
    linear<Width, 16>(second, w[4], w[5], y, as_is);
  }
};

template <Index Width>
struct Gru {
  struct Hidden : tg::Dim<"hidden", Width> {};
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (tg::Gru<Input, Hidden>, gru), (Value<f32, Hidden, Output>, head),
                             (Value<f32, Output>, bias));
  };
  static constexpr Value<f32, Output> model(const Net& w, Value<f32, Input> x, Value<f32, Hidden>& memory) {
    memory = tg::gru<Now>(w.gru, tg::broadcast<Now, Input>(x), memory).first;
    return tg::contract<Hidden>(memory, w.head) + w.bias;
  }

  alignas(64) f32 state[Width] = {};

  void by_hand(const f32* const* w, const f32* x, f32* y) {
    using Vector = typename VectorFor<Width>::type;
    alignas(64) f32 given[3 * Width], own[3 * Width];
    linear<11, 3 * Width>(x, w[0], w[2], given, as_is);
    linear<Width, 3 * Width>(state, w[1], w[3], own, as_is);
    const auto at = [](const f32* values) { return Vector::load_unaligned(values); };
    const auto sigmoid = [](Vector z) { return 1.0F / (1.0F + xsimd::exp(-z)); };
    for (Index i = 0; i < Width; i += Index{Vector::size}) {
      const Vector reset = sigmoid(at(given + i) + at(own + i)),
                   update = sigmoid(at(given + Width + i) + at(own + Width + i));
      const Vector fresh = xsimd::tanh(at(given + 2 * Width + i) + reset * at(own + 2 * Width + i));
      (fresh + update * (at(state + i) - fresh)).store_unaligned(state + i);
    }
    linear<Width, 16>(state, w[4], w[5], y, as_is);
  }
};

/// A linear layer, a causal convolution of three taps, and another linear layer.
template <Index Width>
struct Conv {
  struct Channel : tg::Dim<"channel", Width> {};
  struct Feature : tg::Dim<"feature", Width> {};
  struct Net {
    BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Input, Channel>, w1), (Value<f32, Channel>, b1),
                             (Value<f32, Tap, Channel, Feature>, filter), (Value<f32, Feature>, b2),
                             (Value<f32, Feature, Output>, w3), (Value<f32, Output>, b3));
  };
  static constexpr Value<f32, Output> model(const Net& w, Value<f32, Input> x,
                                            Value<f32, Past, Channel>& history) {
    const auto sample = tg::broadcast<Now, Channel>(tg::relu(tg::contract<Input>(x, w.w1) + w.b1));
    const auto seen = tg::concat<Seen, Past, Now>(history, sample);
    history = tg::slice<Seen, Past>(seen, 1);
    const auto features =
        tg::relu(tg::conv<Channel>(seen, w.filter, tg::Window<tg::Slide<Seen, Tap, Now>>{}) + w.b2);
    return tg::contract<Feature>(tg::take<Now>(features, 0), w.w3) + w.b3;
  }

  alignas(64) f32 seen[3 * Width] = {};

  void by_hand(const f32* const* w, const f32* x, f32* y) {
    using Vector = typename VectorFor<Width>::type;
    alignas(64) f32 features[Width];
    for (Index i = 0; i < 2 * Width; i += Index{Vector::size})
      Vector::load_unaligned(seen + Width + i).store_unaligned(seen + i);
    linear<11, Width>(x, w[0], w[1], seen + 2 * Width, rectified);
    linear<3 * Width, Width>(seen, w[2], w[3], features, rectified);
    linear<Width, 16>(features, w[4], w[5], y, as_is);
  }
};

}  // namespace small
