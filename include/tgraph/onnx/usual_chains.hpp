// A graph that arrives at run time has no code for its chains. So this typed model, which never runs, has the
// chains of common layers compiled, and an imported graph uses those that it has too.
#pragma once

#include <tgraph/tgraph.hpp>

namespace tgraph::detail::onnx::usual {

struct Row : Dim<"row"> {};
struct Wide : Dim<"wide"> {};
struct Other : Alias<Wide, "other"> {};
using Rows = Value<f32, Row, Wide>;

struct Layer {
  BOOST_HANA_DEFINE_STRUCT(Layer, (Value<f32, Wide, Other>, matrix), (Value<f32, Wide>, gain),
                           (Value<f32, Wide>, bias));
};

constexpr Value<f32> loss(Layer w, Rows x) {
  const auto linear = [w](Rows in) -> Rows {
    return contract<Other>(rename<Wide, Other>(in), w.matrix) + w.bias;
  };
  x = layer_norm<Wide>(linear(gelu(linear(x))) + x, w.gain, w.bias);
  x = x + linear(gelu_tanh(linear(layer_norm<Wide>(linear(x) + x, w.gain, w.bias))));
  x = relu(linear(relu(linear(x))) + x);
  // A batch norm that the exporter has not folded into its convolution.
  const auto normed = [&](Rows in) -> Rows {
    return contract<Other>(rename<Wide, Other>(in), w.matrix) * w.gain + w.bias;
  };
  x = relu(normed(relu(normed(normed(x)))) + x);
  x = x + linear(silu(linear(rms_norm<Wide>(linear(x), w.gain))) * x);
  return sum(linear(softmax<Wide>(linear(x))));
}

template <class Arch>
GraphKernels kernels(bool trains) {
  return {cpu::all_kernels<Arch>(), trains ? kernels_with_chains<FrozenModel<loss, true>>().stages
                                           : kernels_with_chains<FrozenModel<loss, false>>().stages};
}

}  // namespace tgraph::detail::onnx::usual
