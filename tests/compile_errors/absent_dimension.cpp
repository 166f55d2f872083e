// A mean over a dimension that the operand lacks.
// expect: is not one of the operand's
// expect: Dims<Column>
// expect: Dims<Row>
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32, Row> model(Value<f32, Row> x) { return x - tg::mean<Column>(x); }

static_assert(tg::Compiled<model>::size > 0);
