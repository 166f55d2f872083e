// ResNet-18 for inference. Each batch norm is folded into the convolution before it when the weights are
// read. Channels come last, so a window's taps are long runs of memory.
#pragma once

#include <tgraph/tgraph.hpp>

namespace resnet::model {

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Class : tg::Dim<"class"> {};

// The maps at each resolution have dimensions of their own. A convolution reads their channels as `In`.
template <class H, class W, class C, class I>
struct Level {
  using Height = H;
  using Width = W;
  using Channel = C;
  using In = I;
  using Maps = Value<f32, Batch, H, W, C>;
};

using tg::Alias, tg::Dim;
using Color = Dim<"color", 3>;
using C1 = Dim<"channel1", 64>;
using C2 = Dim<"channel2", 128>;
using C3 = Dim<"channel3", 256>;
using C4 = Dim<"channel4", 512>;
struct Pixels : Level<Dim<"height">, Dim<"width">, Color, Alias<Color, "in0">> {};
struct Stem : Level<Dim<"height2">, Dim<"width2">, C1, Alias<C1, "in1">> {};
struct First : Level<Dim<"height4">, Dim<"width4">, C1, Alias<C1, "in1">> {};
struct Second : Level<Dim<"height8">, Dim<"width8">, C2, Alias<C2, "in2">> {};
struct Third : Level<Dim<"height16">, Dim<"width16">, C3, Alias<C3, "in3">> {};
struct Fourth : Level<Dim<"height32">, Dim<"width32">, C4, Alias<C4, "in4">> {};

template <class R, class C>
struct Filter {
  using Row = R;
  using Column = C;
};
struct One : Filter<Dim<"row1", 1>, Dim<"column1", 1>> {};
struct Three : Filter<Dim<"row3", 3>, Dim<"column3", 3>> {};
struct Seven : Filter<Dim<"row7", 7>, Dim<"column7", 7>> {};

template <class From, class To, class F>
using Square = tg::Window<tg::Slide<typename From::Height, typename F::Row, typename To::Height>,
                          tg::Slide<typename From::Width, typename F::Column, typename To::Width>>;

template <class From, class To, class F>
struct Conv {
  BOOST_HANA_DEFINE_STRUCT(
      Conv,
      (Value<f32, typename F::Row, typename F::Column, typename From::In, typename To::Channel>, weight),
      (Value<f32, typename To::Channel>, bias));
};

template <class L>
struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Conv<L, L, Three>, conv1), (Conv<L, L, Three>, conv2));
};

template <class From, class To>
struct Reduction {
  BOOST_HANA_DEFINE_STRUCT(Reduction, (Conv<From, To, Three>, conv1), (Conv<To, To, Three>, conv2),
                           (Conv<From, To, One>, downsample));
};

template <class Entry, class L>
struct Layer {
  BOOST_HANA_DEFINE_STRUCT(Layer, (Entry, first), (Block<L>, second));
};

struct Head {
  BOOST_HANA_DEFINE_STRUCT(Head, (Value<f32, Class, Fourth::Channel>, weight), (Value<f32, Class>, bias));
};

struct ResNet {
  BOOST_HANA_DEFINE_STRUCT(ResNet, (Conv<Pixels, Stem, Seven>, conv1), (Layer<Block<First>, First>, layer1),
                           (Layer<Reduction<First, Second>, Second>, layer2),
                           (Layer<Reduction<Second, Third>, Third>, layer3),
                           (Layer<Reduction<Third, Fourth>, Fourth>, layer4), (Head, fc));
};

struct Rows : tg::Axis<"height"> {};
struct Columns : tg::Axis<"width"> {};
using Grid = tg::Mesh<Rows, Columns>;

/// Going to another level halves the resolution.
template <class From, class To, class F>
constexpr auto convolve(const Conv<From, To, F>& w, typename From::Maps x) {
  const Square<From, To, F> window{.stride = std::same_as<From, To> ? 1 : 2,
                                   .padding = F::Row::spec.fixed / 2};
  return tg::conv<typename From::In>(tg::rename<typename From::Channel, typename From::In>(x), w.weight,
                                     window) +
         w.bias;
}

constexpr auto block(const auto& w, auto x) {
  const auto branch = convolve(w.conv2, tg::relu(convolve(w.conv1, x)));
  if constexpr (requires { w.downsample; }) {
    return tg::relu(branch + convolve(w.downsample, x));
  } else {
    return tg::relu(branch + x);
  }
}

constexpr auto layer(const auto& w, auto x) { return block(w.second, block(w.first, x)); }

using Images = Value<f32, Batch, Pixels::Channel, Pixels::Height, Pixels::Width>;

constexpr Value<f32, Batch, Class> logits(const ResNet& w, Images images) {
  images = tg::shard_tensor<Grid, tg::Shard<Pixels::Height>, tg::Shard<Pixels::Width>>(images);
  // Pooling and relu commute, and this way relu has a quarter of the work.
  const auto pooled = tg::relu(
      tg::max_pool(convolve(w.conv1, images), Square<Stem, First, Three>{.stride = 2, .padding = 1}));
  const auto maps = layer(w.layer4, layer(w.layer3, layer(w.layer2, layer(w.layer1, pooled))));
  return tg::contract<Fourth::Channel>(tg::mean<Fourth::Height, Fourth::Width>(maps), w.fc.weight) +
         w.fc.bias;
}

}  // namespace resnet::model
