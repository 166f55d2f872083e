// Fits a network to y = sin(3x), in chunks that keep its activations under 256 KiB.
#include <iostream>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Hidden : tg::Dim<"hidden", 64> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Hidden>, up), (Value<f32, Hidden>, down));
};

constexpr Value<f32> loss(Net w, Value<f32, Batch> x) {
  const auto error = tg::contract<Hidden>(tg::tanh(x * w.up), w.down) - tg::sin(3 * x);
  return tg::mean(error * error);
}

int main() {
  tg::Tensor<f32, Batch> x({2048});
  for (int i = 0; i < 2048; ++i) x(i) = static_cast<f32>(i - 1024) / 1024;

  tg::Weights<Net> weights;
  weights.at("up").randomize(/*seed=*/1, /*deviation=*/1);
  const tg::Options options{.sizes = {tg::size<Batch>(2048)}, .budget = tg::Budget("256KiB")};
  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.02}, options);
  for (int step = 0; step < 500; ++step) trainer.step(x);
  std::cout << trainer.plan().summary << "loss: " << trainer.step(x).loss << '\n';
}
