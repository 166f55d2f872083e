// A contraction over a dimension that one operand lacks, in a model that is then bound and run.
// expect: each contracted dimension must be in both operands
// expect: Dims<Embed>
// expect: Dims<Batch, Embed>
// expect: Dims<Hidden, Vocab>
// expect: contraction.cpp:23
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Embed : tg::Dim<"embed"> {};
struct Hidden : tg::Dim<"hidden"> {};
struct Vocab : tg::Dim<"vocab"> {};

struct Linear {
  BOOST_HANA_DEFINE_STRUCT(Linear, (Value<f32, Hidden, Vocab>, weight));
};

constexpr Value<f32> loss(Linear w, Value<f32, Batch, Embed> x) {
  // The weight has Hidden where Embed is needed.
  return tg::mean(tg::tanh(tg::contract<Embed>(x, w.weight)));
}

double train(tg::Weights<Linear>& weights, const tg::Tensor<f32, Batch, Embed>& x) {
  return tg::bind<loss>(weights, tg::Sgd{}).step(x).loss;
}
