// expect: a trainer cannot change const weights
#include <tgraph/static.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row", 4> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Row>, gain));
};

constexpr Value<f32> loss(Net w, Value<f32, Row> x) { return tg::sum(x * w.gain); }

constexpr tg::StaticWeights<Net> weights;

double train(const std::array<f32, 4>& x) { return tg::bind_static<loss>(weights, tg::Sgd{}).step(x).loss; }
