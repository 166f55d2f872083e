// Trains one model alone, and then on a mesh of four ranks under a memory budget. The losses are the same.
#include <iostream>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::Replicate, tg::Shard, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Hidden : tg::Dim<"hidden", 64> {};
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Hidden>, up), (Value<f32, Hidden>, down));
};
using Grid = tg::Mesh<tg::Axis<"dp">, tg::Axis<"tp">>;

constexpr Value<f32> loss(Net w, Value<f32, Batch> x) {
  x = tg::shard_tensor<Grid, Shard<Batch>, Replicate>(x);
  w.up = tg::shard_tensor<Grid, Replicate, Shard<Hidden>>(w.up);
  w.down = tg::shard_tensor<Grid, Replicate, Shard<Hidden>>(w.down);
  const auto error = tg::contract<Hidden>(tg::tanh(x * w.up), w.down) - tg::sin(3 * x);
  return tg::mean(error * error);
}

/// One rank's part. Each is given the whole batch, and gets the whole loss.
double train(tg::Options options) {
  tg::Tensor<f32, Batch> x({2048});
  for (int i = 0; i < 2048; ++i) x(i) = static_cast<f32>(i - 1024) / 1024;

  options.sizes = {tg::size<Batch>(2048)};
  auto weights = tg::weights_for<loss>(options);  // this rank's pieces
  weights.at("up").randomize(/*seed=*/1, /*deviation=*/1);
  auto trainer = tg::bind<loss>(weights, tg::Adam{.lr = 0.02}, options);
  if (options.communicator != nullptr && options.communicator->rank() == 0)
    std::cout << trainer.plan().summary;
  for (int step = 0; step < 20; ++step) trainer.step(x);
  return trainer.step(x).loss;
}

int main() {
  const double alone = train({});
  double sharded = 0;
  tg::run_ranks(4, [&](tg::Communicator& ranks) {
    const double own =
        train({.budget = tg::Budget("25%"), .mesh = tg::MeshShape("dp=2,tp=2"), .communicator = &ranks});
    if (ranks.rank() == 0) sharded = own;
  });
  std::cout << "loss: " << alone << " alone, and " << sharded << " sharded\n";
  return alone < 0.3 && std::abs(alone - sharded) < 1e-5 ? EXIT_SUCCESS : EXIT_FAILURE;
}
