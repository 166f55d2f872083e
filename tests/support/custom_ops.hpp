// Small ops of a user's own, each of which shows one side of the kernel mechanism.
#pragma once

#include <atomic>

#include "support/ranks.hpp"

namespace typed {

inline std::atomic<int> states_made = 0;

/// y = factor * w x, through a copy of `factor * w` that the kernel keeps.
struct Packed : tg::CustomOp {
  static constexpr std::string_view name = "packed";
  using inputs = std::tuple<tg::In<"x", Depth>, tg::In<"w", Depth, Column>>;
  using output = tg::Out<Column>;
  static constexpr tg::Linear linear = tg::Linear::each;
  static constexpr tg::OpAttributes attributes = {{"factor", 1}};

  struct Kernel : tg::OpKernel<f64> {
    struct State {
      explicit State(tg::StateSource& source) {
        const double factor = source.attribute("factor");
        source.input<f64>("w").for_each([&](double value) { weights.push_back(factor * value); });
        ++states_made;
      }
      Numbers weights;
    };

    static void run(const tg::KernelCall& call, const State& packed) {
      call.for_each([&](const tg::KernelCall& item) {
        const auto x = item.input<f64>(0);
        const auto y = item.output<f64>();
        for (Index j = 0; j < y.size(0); ++j) {
          y(j) = 0;
          for (Index k = 0; k < x.size(0); ++k)
            y(j) += x(k) * packed.weights[static_cast<std::size_t>(k * y.size(0) + j)];
        }
      });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;

  static constexpr auto gradient(const tg::OpAttributes& given, auto grad, auto /*y*/, auto x, auto w) {
    const auto scaled = grad * given["factor"];
    return std::tuple{tg::contract<Column>(scaled, w), x * scaled};
  }
};

/// The sum of its inputs over all calls so far.
struct Running : tg::CustomOp {
  static constexpr std::string_view name = "running";
  using inputs = std::tuple<tg::In<"x">>;
  using output = tg::Out<>;

  struct Kernel : tg::OpKernel<f64> {
    struct State {
      explicit State(tg::StateSource& /*source*/) {}
      double total = 0;
    };
    static void run(const tg::KernelCall& call, State& state) {
      const double x = call.input<f64>("x")();
      if (x < 0) throw std::domain_error("a negative term");
      call.output<f64>()() = state.total += x;
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

/// target += rate * the sum of the terms, by way of its scratch.
struct AddAll : tg::CustomOp {
  static constexpr std::string_view name = "add_all";
  using inputs = std::tuple<tg::InOut<"target", Row>, tg::Variadic<"terms", Row>>;
  using output = tg::NoOutput;
  static constexpr tg::OpAttributes attributes = {{"rate", 1}};

  struct Kernel : tg::OpKernel<f64> {
    static Index scratch_bytes(const tg::KernelCall& call) { return 8 * call.range<Row>().size; }
    static void run(const tg::KernelCall& call) {
      auto* const sums = reinterpret_cast<f64*>(call.scratch().data());
      const auto target = call.mutable_input<f64>("target");
      for (Index i = 0; i < target.size(0); ++i) {
        sums[i] = 0;
        for (int k = 0; k < call.count("terms"); ++k) sums[i] += call.input<f64>("terms", k)(i);
      }
      for (Index i = 0; i < target.size(0); ++i) target(i) += call.attribute("rate") * sums[i];
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

/// Each element tells where it was made: 1000 rank + 100 ranks along x + 10 global size + global index.
struct Whereabouts : tg::CustomOp {
  static constexpr std::string_view name = "whereabouts";
  using inputs = std::tuple<tg::In<"x", Row>>;
  using output = tg::Out<Row>;

  struct Kernel : tg::OpKernel<f64> {
    static void run(const tg::KernelCall& call) {
      const auto x = call.input<f64>("x");
      if (x.placement("x") != tg::Placement{0} || call.mesh("x").offset != call.rank())
        throw std::logic_error("misplaced");
      for (Index i = 0; i < x.size(0); ++i) {
        if (x(i) < 0) throw std::domain_error("a negative element");
        call.output<f64>()(i) = static_cast<f64>(1000 * call.rank() + 100 * call.mesh("x").global +
                                                 10 * x.range(0).global + x.range(0).offset + i);
      }
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

}  // namespace typed
