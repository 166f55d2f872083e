// A += whose right side has a dimension that the left lacks.
// expect: cannot add a dimension
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32, Row> model(Value<f32, Row> x, Value<f32, Column> y) { return x += y; }

static_assert(tg::Compiled<model>::size > 0);
