// A square matrix whose two dimensions have one name.
// expect: twice in one tensor. Give one an Alias
// expect: Row, Row>
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};

constexpr auto model(Value<f32, Row, Row> x) { return tg::tanh(x + x); }

static_assert(tg::Compiled<model>::size > 0);
