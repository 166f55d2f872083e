// A result that still has a dimension that its type lacks.
// expect: could not convert
// expect: Row, Column>
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32, Row> model(Value<f32, Row> x, Value<f32, Column> y) { return x * y; }
