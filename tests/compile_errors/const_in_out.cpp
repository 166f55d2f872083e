// An op that changes its input is given a const tensor.
// expect: an InOut input is given a const tensor
// expect: const_in_out.cpp:22
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};

struct Clear : tg::CustomOp {
  static constexpr std::string_view name = "clear";
  using inputs = std::tuple<tg::InOut<"x">>;
  using output = tg::NoOutput;
  struct Kernel : tg::OpKernel<float> {
    static void run(const tg::KernelCall& call) {
      call.mutable_input<float>("x").for_each([](float& x) { x = 0; });
    }
  };
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
};

void clear(const tg::Tensor<float, Row>& x) { tg::OpObject<Clear>()(x); }
