// Estimates how hard a machine vibrates, for each sample of a three-axis accelerometer: a causal convolution,
// then a GRU. The state that it takes by reference makes a stream's result the same however it is cut into
// blocks.
#pragma once

#include <tgraph/tgraph.hpp>

#include "models.hpp"

namespace sensor::network {

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Stream : tg::Dim<"stream"> {};
struct Time : tg::Dim<"time"> {};
struct Axis : tg::Dim<"axis", axes> {};
struct Tap : tg::Dim<"tap", 5> {};
struct Past : tg::Dim<"past", 4> {};
struct Seen : tg::Dim<"seen"> {};  // the past, then the block
struct Feature : tg::Dim<"feature", 16> {};
struct Unit : tg::Dim<"unit", 32> {};

struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Tap, Axis, Feature>, filter), (Value<f32, Feature>, filter_bias),
                           (tg::Gru<Feature, Unit>, gru), (Value<f32, Unit>, head), (Value<f32>, head_bias));
};

using Samples = Value<f32, Stream, Time, Axis>;
using Levels = Value<f32, Stream, Time>;
using History = Value<f32, Stream, Past, Axis>;
using Memory = Value<f32, Stream, Unit>;

constexpr Levels estimate(const Net& w, Samples block, History& history, Memory& memory) {
  const auto seen = tg::concat<Seen, Past, Time>(history, block);
  history = tg::gather<Seen>(seen, tg::iota<Past>(block) + tg::extent<Time>(block));
  const auto features =
      tg::relu(tg::conv<Axis>(seen, w.filter, tg::Window<tg::Slide<Seen, Tap, Time>>{}) + w.filter_bias);
  const auto [last, all] = tg::gru<Time>(w.gru, features, memory);
  memory = last;
  return tg::contract<Unit>(all, w.head) + w.head_bias;
}

/// No gradient flows into the block before, whose state it starts from.
constexpr Value<f32> squared_error(const Net& w, Samples block, Levels truth, History& history,
                                   Memory& memory) {
  const Levels error = estimate(w, block, history, memory) - truth;
  return tg::mean(error * error);
}

}  // namespace sensor::network
