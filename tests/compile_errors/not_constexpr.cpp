// A model that is not constexpr.
// expect: non-'constexpr' function
// expect: model(
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

Value<f32> model(Value<f32, Row> x) { return tg::sum(x); }

void run() { tg::bind<model>(); }
