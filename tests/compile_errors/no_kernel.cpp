// A custom op is called with an element type that none of its kernels takes.
// expect: none of this op's kernels takes this element type
// expect: Halve
// expect: no_kernel.cpp:24
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};

struct Halve : tg::CustomOp {
  static constexpr std::string_view name = "halve";
  using inputs = std::tuple<tg::In<"x">>;
  using output = tg::Out<>;
  struct Kernel : tg::OpKernel<float> {
    static void run(const tg::KernelCall& call) {
      call.for_each(
          [](const auto& item) { item.template output<float>()() = item.template input<float>(0)() / 2; });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

constexpr auto model(tg::Value<double, Row> x) { return tg::call<Halve>(x); }
