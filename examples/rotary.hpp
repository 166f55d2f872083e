// Rotary position embedding (Su et al. 2021) as an op of one's own: its rule, its gradient and a stateful
// kernel.
#pragma once

#include <tgraph/tgraph.hpp>

namespace tg = tgraph;

template <class T, class Seq, class Feature>
struct RotaryKernel : tg::OpKernel<T> {
  // Made on first use, and again only for another base or size. It serves every shard and chunk.
  struct State {
    explicit State(tg::StateSource& source) : pairs(source.global_size<Feature>() / 2) {
      const double base = source.attribute("base");
      for (tg::Index i = 0, count = source.global_size<Seq>() * pairs; i < count; ++i) {
        const auto [position, pair] = std::div(i, pairs);
        const double angle = double(position) * std::pow(base, -double(pair) / double(pairs));
        turns.emplace_back(T(std::cos(angle)), T(std::sin(angle)));
      }
    }
    tg::Index pairs;
    std::vector<std::pair<T, T>> turns;
  };

  static std::string_view refuses(const tg::KernelCall& call) {
    return call.range<Feature>().size % 2 == 0 ? "" : "the features must come in pairs";
  }

  static void run(const tg::KernelCall& call, const State& table) {
    const tg::Range seq = call.range<Seq>();
    const T direction = T(call.attribute("direction"));
    call.for_each([&](const tg::KernelCall& item) {
      const auto x = item.input<T>("x");
      const auto y = item.output<T>();
      for (tg::Index s = 0; s < seq.size; ++s) {
        for (tg::Index p = 0; p < table.pairs; ++p) {
          const auto [cos, sin] = table.turns[std::size_t((seq.offset + s) * table.pairs + p)];
          y(s, 2 * p) = cos * x(s, 2 * p) - direction * sin * x(s, 2 * p + 1);
          y(s, 2 * p + 1) = direction * sin * x(s, 2 * p) + cos * x(s, 2 * p + 1);
        }
      }
    });
  }
};

template <class Seq, class Feature>
struct Rotary : tg::CustomOp {
  static constexpr std::string_view name = "rotary";
  using inputs = std::tuple<tg::In<"x", Seq, Feature>>;
  using output = tg::Out<Seq, Feature>;
  using whole = std::tuple<Feature>;
  static constexpr tg::Linear linear = tg::Linear::first;
  static constexpr tg::OpAttributes attributes = {{"base", 10000}, {"direction", 1}};
  static constexpr auto kernels =
      boost::hana::tuple_t<RotaryKernel<float, Seq, Feature>, RotaryKernel<double, Seq, Feature>>;

  // The transpose of a rotation turns the other way.
  static constexpr auto gradient(const tg::OpAttributes& given, auto grad, auto /*y*/, auto /*x*/) {
    return tg::call<Rotary>(grad, given.with("direction", -given["direction"]));
  }
};
