// A model that two source files bind, each with its own copy of the whole library.
#pragma once

#include <tgraph/tgraph.hpp>

struct Row : tgraph::Dim<"row", 2> {};
struct Line {
  BOOST_HANA_DEFINE_STRUCT(Line, (tgraph::Value<float, Row>, slope));
};

constexpr tgraph::Value<float> loss(Line w, tgraph::Value<float, Row> x) {
  return tgraph::sum((w.slope - x) * (w.slope - x));
}

void take_a_step(tgraph::Weights<Line>& weights, const tgraph::Tensor<float, Row>& x);
