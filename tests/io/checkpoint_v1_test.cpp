// Every release must open checkpoint_v1/, so never write it again. It holds three steps of the trainer below
// with the seed 11 and f16 storage, from the first weights of `History`.
#include <catch2/generators/catch_generators.hpp>
#include <tgraph/io/checkpoint.hpp>

#include "support/tensors.hpp"

namespace {

using namespace typed;

using Matrix = Value<f32, Row, Column>;

struct Released {
  BOOST_HANA_DEFINE_STRUCT(Released, (tg::Stacked<Layer, Matrix>, layers), (Value<f64, Column>, head),
                           (Value<f32, Column>, fixed));
};

// Each gradient is the input, whatever the weights are.
constexpr Value<f64> linear(Released w, Value<f32, Column> x) {
  const auto add = [x](Matrix layer, Value<f32> total) { return total + tg::sum(layer * x); };
  return tg::cast<f64>(tg::repeat(w.layers, tg::sum(w.fixed * x), add)) + tg::sum(w.head * tg::cast<f64>(x));
}

Tensor<f32, Column> input(int step) {
  return {{2}, {0.25F * static_cast<f32>(step), -0.5F / static_cast<f32>(1 << step)}};
}

/// The weights by the rules' formulas: AdamW for the layers, and momentum for the head.
struct History {
  void step(int number) {
    const Numbers x = numbers(input(number));
    for (std::size_t i = 0; i < 2; ++i) {
      mean[i] = 0.9 * mean[i] + 0.1 * x[i];
      square[i] = 0.999 * square[i] + 0.001 * x[i] * x[i];
      velocity[i] = 0.9 * velocity[i] + x[i];
      head[i] -= 0.1 * velocity[i];
    }
    for (std::size_t i = 0; i < layers.size(); ++i) {
      layers[i] = 0.95 * layers[i] - 0.1 * mean[i % 2] / (1 - std::pow(0.9, number)) /
                                         (std::sqrt(square[i % 2] / (1 - std::pow(0.999, number))) + 1e-8);
    }
  }

  Numbers layers = {1, 2, 3, 4, 5, 6, 7, 8}, head = {-1, -2};
  double mean[2] = {}, square[2] = {}, velocity[2] = {};
};

TEST_CASE("the checkpoint of version 1 opens, and training goes on from it", "[io]") {
  const tg::DType dtype = GENERATE(tg::DType::f32, tg::DType::f16);
  tg::Weights<Released> weights({tg::size<Layer>(2), tg::size<Row>(2), tg::size<Column>(2)}, dtype);
  const tg::Optimizer optimizer =
      tg::Optimizer(tg::AdamW{.lr = 0.1, .weight_decay = 0.5}).with({"head"}, tg::Momentum{.lr = 0.1});
  auto trainer = tg::bind<linear>(weights, optimizer, {.frozen = {"fixed"}});
  CHECK(tg::load_checkpoint(TGRAPH_CHECKPOINT_V1, trainer) == tg::Notes{{"row", "18"}});
  CHECK(weights.at("fixed").values() == std::vector<f32>{9, 10});
  // One step before the three overflowed, and was skipped.
  CHECK(trainer.loss_scale() == (dtype == tg::DType::f16 ? 0x1p15 : 1));
  CHECK(tg::detail::as_bound(tg::detail::BoundAccess::of(trainer)).random_state().seed == 11);
  CHECK(tg::detail::as_bound(tg::detail::BoundAccess::of(trainer)).random_state().runs == 4);
  History history;
  const auto check_weights = [&] {
    const std::vector<f32> layers = trainer.master("layers").values();
    CHECK_THAT(Numbers(layers.begin(), layers.end()), Near(history.layers, 3e-7));
    CHECK_THAT(weights.at<f64>("head").values(), Near(history.head));
  };
  for (int step = 1; step <= 3; ++step) history.step(step);
  check_weights();
  trainer.step(input(4));
  history.step(4);
  check_weights();
}

}  // namespace
