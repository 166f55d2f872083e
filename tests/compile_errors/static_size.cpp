// expect: needs a static size
// expect: "batch"
#include <tgraph/static.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};

constexpr Value<f32> model(Value<f32, Batch> x) { return tg::sum(x); }

f32 run(const tg::Tensor<f32, Batch>& x) {
  auto program = tg::bind_static<model>();
  return program(x)();
}
