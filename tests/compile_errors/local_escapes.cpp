// A weight that each rank uses on its own rows, with nothing to say that its gradient is then a Partial.
// expect: a rank's local value, or its gradient, is taken for a global one
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Data : tg::Axis<"dp"> {};
struct Scale {
  BOOST_HANA_DEFINE_STRUCT(Scale, (Value<f32>, weight));
};

constexpr Value<f32> loss(Scale w, Value<f32, tg::LocalOf<Row>> rows) {
  return tg::sum(tg::dtensor_from_local<tg::Mesh<Data>, tg::Shard<Row>>(rows * w.weight));
}

static_assert(tg::Training<loss>::size > 0);
