// A rename between dimensions whose sizes need not agree.
// expect: must be an Alias of the other
// expect: Row
// expect: Column
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32, Row, Column> model(Value<f32, Row> x) { return x * tg::rename<Row, Column>(x); }

static_assert(tg::Compiled<model>::size > 0);
