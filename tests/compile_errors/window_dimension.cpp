// A window along a dimension that the operand lacks.
// expect: a dimension named in this call is not one of the operand's
// expect: Dims<Width>
// expect: window_dimension.cpp:17
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Time : tg::Dim<"time"> {};
struct Width : tg::Dim<"width"> {};
struct In : tg::Dim<"in"> {};
struct Out : tg::Dim<"out"> {};
struct Tap : tg::Dim<"tap", 3> {};

constexpr Value<f32, Time, Out> model(Value<f32, Time, In> x, Value<f32, Tap, In, Out> w) {
  return tg::conv<In>(x, w, tg::Window<tg::Slide<Width, Tap>>{.padding = 1});
}

auto program = tg::bind<model>();
