// Parameters that Hana cannot see.
// expect: BOOST_HANA_DEFINE_STRUCT
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};
struct Net {
  Value<f32, Row> gain;
};

constexpr Value<f32> model(Net w, Value<f32, Row> x) { return tg::sum(w.gain * x); }

void run() { tg::weights_for<model>({}); }
