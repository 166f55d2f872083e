// Trains the network on the host and saves its weights. Then it prints what the firmware should, by way of
// `bind`.
#include <cstdio>
#include <iostream>
#include <tgraph/io/weights.hpp>
#include <tgraph/tgraph.hpp>

#include "model.hpp"

using namespace stripes;

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: cortex_m_host WEIGHTS.safetensors");
  tg::Weights<Net> weights;
  weights.randomize(1, 0.2);
  tg::Tensor<f32, Height, Width> picture({side, side});
  const auto look = [&](int number) { take_picture(number, picture.values().first<side * side>()); };

  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.003});
  for (int number = 0; number < 300; ++number) {
    look(number);
    trainer.step(picture, tg::Tensor<i64>({}, {number % 4}));
  }
  tg::save_weights(weights, argv[1]);

  auto tuner =
      tg::bind<loss>(weights, field_rule, {.frozen = {"edges", "edge_bias", "features", "feature_bias"}});
  for (int number = 0; number < field_steps; ++number) {
    look(number);
    std::printf("loss %.0f\n", 1e6 * tuner.step(picture, tg::Tensor<i64>({}, {field_label(number)})).loss);
  }
  auto program = tg::bind<scores>(weights);
  for (int number = field_steps; number < field_steps + 4; ++number) {
    look(number);
    for (const f32 score : program(picture).values()) std::printf("score %.0f\n", 1e6 * double{score});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
