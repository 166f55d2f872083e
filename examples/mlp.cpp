// Fits y = sin(3x) with a small MLP. One model function is trained compiled, then run eagerly.
#include <cmath>
#include <iostream>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct In : tg::Dim<"in", 1> {};
struct Hidden : tg::Dim<"hidden", 32> {};
struct Out : tg::Dim<"out", 1> {};

struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Value<f32, In, Hidden>, up), (Value<f32, Hidden>, bias),
                           (Value<f32, Hidden, Out>, down));
};

constexpr Value<f32> loss(Mlp w, Value<f32, Batch, In> x, Value<f32, Batch, Out> y) {
  const auto error = tg::contract<Hidden>(tg::tanh(tg::contract<In>(x, w.up) + w.bias), w.down) - y;
  return tg::mean(error * error);
}

int main() {
  tg::Tensor<f32, Batch, In> x({64, 1});
  tg::Tensor<f32, Batch, Out> y({64, 1});
  for (int i = 0; i < 64; ++i) y(i, 0) = std::sin(3 * (x(i, 0) = static_cast<f32>(i - 32) / 32));

  tg::Weights<Mlp> weights;
  weights.randomize(/*seed=*/1, /*deviation=*/0.5);
  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.02}, {.sizes = {tg::size<Batch>(64)}});
  for (int step = 0; step < 1000; ++step) trainer.step(x, y);

  tg::Eager eager;
  std::cout << "eager loss:    " << eager.read(loss(eager(weights), eager(x), eager(y)))() << '\n';
  std::cout << "compiled loss: " << trainer.step(x, y).loss << '\n';
}
