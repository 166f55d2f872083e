// An input with its dimensions in another order than the model takes.
// expect: Row, Column
// expect: Column, Row
#include <tgraph/bind/program.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr Value<f32> model(Value<f32, Row, Column> x) { return tg::sum(x); }

void run(const tg::Tensor<f32, Column, Row>& x) { tg::bind<model>()(x); }
