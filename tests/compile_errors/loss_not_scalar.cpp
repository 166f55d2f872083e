// A loss that keeps a dimension.
// expect: one floating Value with no dimensions
// expect: Value<float, Row>
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Value<f32, Row>, gain));
};

constexpr Value<f32, Row> loss(Gain w, Value<f32, Row> x) { return w.gain * x; }

double train(tg::Weights<Gain>& weights, const tg::Tensor<f32, Row>& x) {
  return tg::bind<loss>(weights, tg::Sgd{}).step(x).loss;
}
