// A small convolutional network that tells which way the stripes of a noisy 48 x 48 picture run.
#pragma once

#include <tgraph/static.hpp>

namespace stripes {

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Value;

inline constexpr int side = 48;

struct Height : tg::Dim<"height", side> {};
struct Width : tg::Dim<"width", side> {};
struct Rows : tg::Dim<"rows", side / 2> {};
struct Columns : tg::Dim<"columns", side / 2> {};
struct TapY : tg::Dim<"tap_y", 3> {};
struct TapX : tg::Dim<"tap_x", 3> {};
struct Edge : tg::Dim<"edge", 8> {};
struct Feature : tg::Dim<"feature", 16> {};
struct Class : tg::Dim<"class", 4> {};

struct Head {
  BOOST_HANA_DEFINE_STRUCT(Head, (Value<f32, Feature, Class>, weight), (Value<f32, Class>, bias));
};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, TapY, TapX, Edge>, edges), (Value<f32, Edge>, edge_bias),
                           (Value<f32, TapY, TapX, Edge, Feature>, features),
                           (Value<f32, Feature>, feature_bias), (Head, head));
};

constexpr Value<f32, Class> scores(const Net& w, Value<f32, Height, Width> picture) {
  constexpr tg::Window<tg::Slide<Height, TapY>, tg::Slide<Width, TapX>> same{.padding = 1};
  constexpr tg::Window<tg::Slide<Height, TapY, Rows>, tg::Slide<Width, TapX, Columns>> halving{.stride = 2,
                                                                                               .padding = 1};
  const auto edges = tg::relu(tg::conv(picture, w.edges, same) + w.edge_bias);
  const auto features = tg::relu(tg::conv<Edge>(edges, w.features, halving) + w.feature_bias);
  return tg::contract<Feature>(tg::mean<Rows, Columns>(features), w.head.weight) + w.head.bias;
}

constexpr Value<f32> loss(const Net& w, Value<f32, Height, Width> picture, Value<i64> label) {
  return tg::cross_entropy<Class>(scores(w, picture), label);
}

/// Stands in for a camera. Picture `number` shows the direction `number % 4`.
inline void take_picture(int number, std::span<f32, side * side> pixels) {
  constexpr int slopes[4][2] = {{1, 0}, {0, 1}, {1, 1}, {1, side - 1}};
  const auto [down, across] = slopes[number % 4];
  auto noise = static_cast<std::uint32_t>(number);
  for (int at = 0; f32 & pixel : pixels) {
    noise = noise * 1664525U + 1013904223U;
    const int phase = at / side * down + at % side * across + number / 4;
    pixel = (phase % 6 < 3 ? 1.0F : -1.0F) + static_cast<f32>(noise >> 24U) / 128 - 1;
    ++at;
  }
}

// In the field, the camera turns out to be mounted sideways, so the last layer has to learn new labels.
inline constexpr int field_steps = 40;
inline constexpr tg::Momentum field_rule{.lr = 0.02, .momentum = 0.5};
constexpr i64 field_label(int number) { return number % 4 ^ 1; }

}  // namespace stripes
