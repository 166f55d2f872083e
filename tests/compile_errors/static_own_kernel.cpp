// expect: this op has a kernel of its own
// expect: "top_k"
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row", 8> {};
struct Best : tg::Dim<"best", 2> {};

constexpr Value<f32, Best> model(Value<f32, Row> x) { return std::get<0>(tg::top_k<Row, Best>(x)); }

auto program = tg::bind_static<model>();
