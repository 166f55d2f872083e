// A branch on a Value, which has no elements while the model is recorded.
// expect: tgraph::where
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32> model(Value<f32> x) {
  if (x > 0) return x;
  return -x;
}
