// For random models: one of the composed ops, on operands that are fitted to it.
#pragma once

#include "random_model.hpp"

namespace support::model {

using Matrix = tg::Value<tg::f64, A, B>;

/// With no two elements alike, so that rounding decides no order.
inline Matrix fitted_matrix(Ref x) {
  const Matrix plain = typed<tg::f64, Dims<A, B>>(sum_to(x, Dims<A, B>::shape(x.context->graph)));
  return plain + (0.0113 * tg::iota<A, tg::f64>(plain) + 0.0071 * tg::iota<B, tg::f64>(plain));
}

inline Ref apply_everyday(int which, Ref first, Ref second) {
  using tg::f64;
  const Matrix x = fitted_matrix(first), y = fitted_matrix(second);
  const auto row = tg::iota<A>(x);
  const auto column = tg::iota<B>(x);
  const auto gain = tg::sum<A>(y);
  switch (which) {
    case 0:
      return ref_of(tg::pow(1.5 + tg::tanh(x), tg::tanh(y)) + tg::expm1(tg::tanh(y)));
    case 1:
      return ref_of(tg::softplus(x) * (y > 0.1237) + tg::floor(x + 0.3137) - tg::round(y + 0.1711));
    case 2:
      return ref_of(tg::log_softmax<A>(x) + tg::logsumexp<B>(y));
    case 3:
      return ref_of(tg::prod<A>(1 + tg::tanh(x)) + tg::variance<A>(y));
    case 4:
      return ref_of(tg::gather<A>(y, tg::argmax<A>(x)) * tg::any<A>(x > 0.4321));
    case 5:
      return ref_of(tg::cumsum<A>(x) - tg::cumsum<B>(y, tg::Direction::backward));
    case 6:
      return ref_of(std::get<0>(tg::sort<A>(x)) + std::get<0>(tg::sort<B>(y, tg::Order::descending)));
    case 7:
      return ref_of(tg::scatter_add<D>(x, row % (tg::extent<D>(x))));
    case 8:
      return ref_of(tg::scatter_add<APlusD, A>(x, (row + column) / 2) + tg::one_hot<APlusD, f64>(column));
    case 9:
      return ref_of(tg::pad<A, APlusD>(x, 2, 0, 0.5) * tg::pad<A, APlusD>(y, 1, 1));
    case 10:
      return ref_of(tg::pad<A, APlusD>(tg::flip<B>(x), 1, 1, tg::Padding::reflect));
    case 11:
      return ref_of(tg::slice<A, D>(x, 1, 3));
    case 12:
      return ref_of(tg::select_scatter<B>(tg::slice_scatter<A, D>(x, tg::slice<A, D>(y), 1, 2), 0.5, 2));
    case 13:
      return ref_of(tg::interpolate<B, BTimesC>(x, {.scale = 3}));
    case 14:
      return ref_of(tg::interpolate<B, BTimesC>(x, {.scale = 3, .mode = tg::Interpolation::linear}));
    case 15:
      return ref_of(tg::interpolate<A, APlusD>(x, {.mode = tg::Interpolation::linear}));
    case 16:
      return ref_of(
          tg::conv_transpose<A>(x, tg::slice<B, ThreeTaps>(tg::tanh(y)),
                                tg::Window<tg::Slide<B, ThreeTaps, APlusD>>{.stride = 2, .padding = 1}));
    case 17:
      return ref_of(tg::conv_transpose(x, tg::slice<A, ThreeTaps>(tg::tanh(y)),
                                       tg::Window<tg::Slide<A, ThreeTaps, APlusD>>{}));
    case 18:
      return ref_of(tg::group_norm<B, D, A>(x, gain, gain, 0.1));
    case 19: {
      const auto q = tg::broadcast<D, A, B>(tg::tanh(x)) * (1 + tg::iota<D, f64>(x));
      const auto k = tg::rename<A, OtherA>(q);
      const auto bias = tg::contract<B>(tg::tanh(y), tg::rename<A, OtherA>(tg::tanh(x)));
      const auto mask = tg::window_mask<A, OtherA>(x, 2, 1) & tg::segment_mask<A, OtherA>(row / 4);
      return ref_of(tg::attention<B, OtherA>(q, k, k, mask, bias, {.scale = 0.7}));
    }
    case 21:
      return ref_of(tg::conv_transpose<A>(x, tg::slice<B, ThreeTaps>(tg::tanh(y)),
                                          tg::Window<tg::Slide<B, ThreeTaps, BTimesC>>{.stride = 3}));
    case 20:
      return ref_of(tg::cross_entropy<B>(x, row % 4, tg::sigmoid(gain), 0.1) + tg::huber_loss(x, y));
    default:
      return ref_of(tg::binary_cross_entropy_with_logits<tg::Reduction::none>(x, tg::sigmoid(y)));
  }
}

}  // namespace support::model
