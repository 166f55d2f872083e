// The README's loss, without its mean.
// expect: must have no dimensions, but still has some
// expect: Batch
// expect: forgotten_dimension.cpp:20:
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Hidden : tg::Dim<"hidden", 64> {};

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Hidden>, up), (Value<f32, Hidden>, down));
};

constexpr Value<f32> loss(Net w, Value<f32, Batch> x) {
  const auto hidden = tg::tanh(x * w.up);
  const auto error = tg::contract<Hidden>(hidden, w.down) - tg::sin(3 * x);
  return error * error;
}

double train(tg::Weights<Net>& weights, const tg::Tensor<f32, Batch>& x) {
  return tg::bind<loss>(weights, tg::Adam{}).step(x).loss;
}
