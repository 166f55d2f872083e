// A user's op with three results: one that keeps all dimensions, one that sums over `B`, and one that mixes
// `C`.
#pragma once

#include <tgraph/custom/custom_op.hpp>
#include <tgraph/ops/all.hpp>

#include "library.hpp"

namespace support {

struct BlendKernel : tg::OpKernel<tg::f64> {
  static void run(const tg::KernelCall& call) {
    call.for_each([](const tg::KernelCall& item) {
      const auto x = item.input<tg::f64>("x"), y = item.input<tg::f64>("y");
      const auto each = item.output<tg::f64>("each"), total = item.output<tg::f64>("total");
      const auto mixed = item.output<tg::f64>("mixed");
      total.for_each([](tg::f64& sum) { sum = 0; });
      for (tg::Index b = 0; b < x.size(0); ++b) {
        tg::f64 sum = 0;
        for (tg::Index c = 0; c < x.size(1); ++c) {
          total(c) += each(b, c) = std::tanh(x(b, c) * y(b));
          sum += x(b, c);
        }
        mixed(b) = std::tanh(sum);
      }
    });
  }
};

template <class B, class C>
struct Blend : tg::CustomOp {
  static constexpr std::string_view name = "blend";
  using inputs = std::tuple<tg::In<"x", B, C>, tg::In<"y", B>>;
  using output = std::tuple<tg::NamedOut<"each", B, C>, tg::NamedOut<"total", C>, tg::NamedOut<"mixed", B>>;
  using whole = std::tuple<C>;
  static constexpr auto kernels = boost::hana::tuple_t<BlendKernel>;

  static constexpr auto gradient(const tg::OpAttributes& /*given*/, auto grads, auto results, auto x,
                                 auto y) {
    const auto [each, total, mixed] = results;
    const auto inner = (std::get<0>(grads) + std::get<1>(grads)) * (1 - each * each);
    return std::tuple{inner * y + std::get<2>(grads) * (1 - mixed * mixed), inner * x};
  }

  static constexpr auto written_out(auto x, auto y) {
    const auto each = tg::tanh(x * y);
    return std::tuple{each, tg::sum<B>(each), tg::tanh(tg::sum<C>(x))};
  }
};

}  // namespace support
