// A sum of two element types.
// expect: element types differ
// expect: float
// expect: double
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};

constexpr auto model(Value<f32, Row> a, Value<tg::f64, Row> b) { return tg::exp(a + b) * a; }

static_assert(tg::Compiled<model>::size > 0);
