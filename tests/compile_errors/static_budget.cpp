// expect: the budget is below the least
// expect: LeastBytes = 4096
#include <tgraph/static.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row", 1024> {};

constexpr Value<f32, Row> model(Value<f32, Row> x) { return x + x; }

auto program = tg::bind_static<model, 1000>();
