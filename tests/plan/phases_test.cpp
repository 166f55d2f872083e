// Norms over whole feature maps, in budgets that hold no such map.
#include "support/small_model.hpp"

namespace {

using namespace small_model;

struct Height : tg::Dim<"height", 64> {};
struct Width : tg::Dim<"width", 64> {};
struct Color : tg::Dim<"color", 2> {};
struct Channel : tg::Dim<"channel", 8> {};
struct Group : tg::Dim<"group", 2> {};
struct Down : tg::Dim<"down", 3> {};
struct Across : tg::Dim<"across", 3> {};

struct Normed {
  BOOST_HANA_DEFINE_STRUCT(Normed, (Value<f64, Down, Across, Color, Channel>, first),
                           (tg::BatchNorm<Channel, f64>, norm),
                           (Value<f64, Down, Across, Channel, Color>, second));
};

template <bool ByGroups>
constexpr auto normed(Normed w, Value<f64, Height, Width, Color> image) {
  const tg::Window<tg::Slide<Height, Down>, tg::Slide<Width, Across>> same{.padding = 1};
  auto maps = tg::conv<Color>(image, w.first, same);
  if constexpr (ByGroups) {
    maps = tg::group_norm<Channel, Group, Height, Width>(maps, w.norm.weight, w.norm.bias);
  } else {
    maps = tg::batch_norm(maps, w.norm);
  }
  return tg::mse_loss(tg::conv<Channel>(tg::tanh(maps), w.second, same), image);
}

/// The losses of two steps, and then all weights.
template <auto Loss>
Numbers trained(const tg::Options& options) {
  auto weights = tg::weights_for<Loss>(options);
  tg::initialize<Loss>(weights, 1);
  tg::Tensor<f64, Height, Width, Color> image({64, 64, 2});
  for (f64 angle = 0; f64 & value : image.values()) value = std::sin(angle += 0.37);
  auto trainer = tg::bind<Loss>(weights, tg::Sgd{.lr = 0.1}, options);
  Numbers all = {trainer.step(image).loss, trainer.step(image).loss};
  for (const std::string& name : weights.names())
    std::ranges::copy(numbers(weights.template at<f64>(name)), std::back_inserter(all));
  return all;
}

TEST_CASE("group norm and batch norm train in half a feature map, to the same weights") {
  const tg::Options small{.budget = tg::Budget::bytes(64 * 64 * 8 * 8 / 2), .threads = 1};
  CHECK_THAT(trained<normed<true>>(small), Near(trained<normed<true>>({}), 1e-10));
  CHECK_THAT(trained<normed<false>>(small), Near(trained<normed<false>>({}), 1e-10));
}

}  // namespace
