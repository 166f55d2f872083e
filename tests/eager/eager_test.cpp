// What an eager context adds to the ops: views, printing, settings and kernel state.
#include <catch2/catch_test_macros.hpp>

#include "support/custom_ops.hpp"

namespace {

using namespace typed;

std::string printed(const auto& tensor) { return tg::detail::text(tensor); }

TEST_CASE("an eager Value holds a copy of a tensor, or views the caller's memory") {
  Tensor<f64, Row> x({2}, {1, 2});
  tg::Eager eager;
  const auto copy = eager(x);
  const auto view = eager.view(x.view());
  x(0) = 5;
  CHECK(numbers(eager.read(copy * 10 + view)) == Numbers{15, 22});
  eager.reset();
  CHECK(eager.read(tg::sum(eager(counting<Row>({3}))))() == 3);
}

TEST_CASE("tensors print with their dimensions, aligned, and long ones abridged") {
  CHECK(printed(Tensor<f32, Row, Column>({2, 2}, {1.5, -2, 30, 4})) ==
        "f32[row=2, column=2]\n[[1.5,  -2],\n [ 30,   4]]");
  CHECK(printed(Tensor<bool>({}, {true})) == "bool[] true");
  CHECK(printed(Tensor<i32, Row>({0})) == "i32[row=0] []");
  CHECK(printed(counting<Row>({1001})) == "f64[row=1001] [   0,    1,    2, ...,  998,  999, 1000]");
  CHECK(printed(counting<Row, Column, Depth>({2, 1, 2})) ==
        "f64[row=2, column=1, depth=2]\n[[[0, 1]],\n\n [[2, 3]]]");
}

std::ostringstream seen;

struct Two {
  BOOST_HANA_DEFINE_STRUCT(Two, (tg::Stacked<Layer, Value<f64>>, layers));
};

constexpr Value<f64> watched(Two w, Value<f64> x) {
  return tg::repeat(w.layers, x * tg::Setting{"gain", 1}, [](Value<f64> bias, Value<f64> y) {
    if (tg::is_eager(y)) seen << y << ';';
    return tg::call<Running>(y + bias);
  });
}

TEST_CASE("one model runs eagerly and compiled, with its settings and a state for each layer") {
  tg::Weights<Two> weights({tg::size<Layer>(2)});
  weights.at<f64>("layers").assign({10, 100});
  const tg::Options options{.settings = {{"gain", 2}}};
  auto program = tg::bind<watched>(weights, options);
  tg::Eager eager(options);
  const Tensor<f64> x({}, {1});
  for (const double expected : {112, 236}) {
    CHECK(program(x)() == expected);
    CHECK(eager.read(watched(eager(weights), eager(x)))() == expected);
    eager.reset();
  }
  CHECK(seen.str() == "f64[] 2;f64[] 12;f64[] 2;f64[] 24;");
  program.reset_state();
  CHECK(program(x)() == 112);
}

}  // namespace
