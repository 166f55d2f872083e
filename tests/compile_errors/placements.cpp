// One placement for a mesh of two axes.
// expect: one placement for each axis
// expect: Mesh<Data, Model>
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Data : tg::Axis<"dp"> {};
struct Model : tg::Axis<"tp"> {};

constexpr Value<f32> model(Value<f32, Row> x) {
  return tg::sum(tg::shard_tensor<tg::Mesh<Data, Model>, tg::Shard<Row>>(x));
}

static_assert(tg::Compiled<model>::size > 0);
