// In strict mode, a non-linear op on a sum that each rank has only a share of.
// expect: an op reads a Partial as if it were whole
// expect: "relu"
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};
struct Data : tg::Axis<"dp"> {};
using Line = tg::Mesh<Data>;

constexpr auto model(tg::Value<tg::f32, Row> x) {
  tg::strict_sharding(x);
  x = tg::shard_tensor<Line, tg::Shard<Row>>(x);
  const auto asked = tg::tanh(tg::reshard<Line, tg::Replicate>(tg::sum(x)));
  return asked + tg::relu(tg::sum(x * x));
}

auto program() { return tg::bind<model>(); }
