// A rank's own rows times a tensor that is sharded over the same ranks, whose sum would mix their rows.
// expect: meets a sharded one
// expect: "mul"
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};
struct Data : tg::Axis<"dp"> {};
using Line = tg::Mesh<Data>;

constexpr auto model(Value<f32, tg::LocalOf<Row>> rows, Value<f32, Column> v) {
  const auto products = rows * tg::shard_tensor<Line, tg::Shard<Column>>(v);
  return tg::dtensor_from_local<Line, tg::Shard<Row>>(tg::sum<Column>(products));
}

static_assert(tg::Compiled<model>::size > 0);
