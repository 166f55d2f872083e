// An op whose operands lie on two sub-meshes.
// expect: an op has operands on two meshes
// expect: "add"
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;

struct Row : tg::Dim<"row"> {};
struct Stage : tg::Axis<"stage"> {};
using Rows = tg::Value<tg::f32, Row>;

template <int K>
using Only = tg::SubMesh<tg::Mesh<Stage>, Stage, K>;

constexpr Rows model(Rows x) {
  return tg::reshard<Only<0>, tg::Replicate>(x) + tg::reshard<Only<1>, tg::Replicate>(x);
}

auto program() { return tg::bind<model>(); }
