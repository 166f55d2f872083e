// A body that returns another type than the state that it takes.
// expect: the body of a repeat or a scan must return the type of the state
// expect: Value<float, Row>
// expect: Value<float>
#include <tgraph/record/compiled.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Layer : tg::Dim<"layer"> {};
using Vector = Value<f32, Row>;

constexpr Value<f32> body(Vector gain, Vector x) { return tg::sum(gain * x); }
constexpr Vector model(tg::Stacked<Layer, Vector> gains, Vector x) { return tg::repeat(gains, x, body); }

static_assert(tg::Compiled<model>::size > 0);
