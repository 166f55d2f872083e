// A Llama-style language model: RMS norm, rotary embedding, grouped-query attention and SwiGLU. It learns to
// count alone, and then sharded and chunked. With an argument, it saves the weights there.
#include <iostream>
#include <tgraph/io/weights.hpp>
#include <tgraph/tgraph.hpp>

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Replicate, tg::Shard, tg::Value;

struct Batch : tg::Dim<"batch", 4> {};
struct Seq : tg::Dim<"seq", 64> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Vocab : tg::Dim<"vocab", 50> {};
struct Embed : tg::Dim<"embed", 48> {};
struct Head : tg::Dim<"head", 2> {};    // of keys and values
struct Group : tg::Dim<"group", 3> {};  // the queries that share one
struct Feature : tg::Dim<"feature", 8> {};
struct Half : tg::Dim<"half", 4> {};
struct Hidden : tg::Dim<"hidden", 96> {};
struct Layer : tg::Dim<"layer", 2> {};
using Grid = tg::Mesh<tg::Axis<"dp">, tg::Axis<"tp">>;

struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention, (Value<f32, Embed>, norm), (Value<f32, Head, Group, Feature, Embed>, q),
                           (Value<f32, Head, Feature, Embed>, k), (Value<f32, Head, Feature, Embed>, v),
                           (Value<f32, Embed, Head, Group, Feature>, o));
};
struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Value<f32, Embed>, norm), (Value<f32, Hidden, Embed>, gate),
                           (Value<f32, Hidden, Embed>, up), (Value<f32, Embed, Hidden>, down));
};
struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Attention, attention), (Mlp, mlp));
};
struct Llama {
  BOOST_HANA_DEFINE_STRUCT(Llama, (Value<f32, Vocab, Embed>, embedding), (tg::Stacked<Layer, Block>, layers),
                           (Value<f32, Embed>, norm));
};
using Tokens = Value<i64, Batch, Seq>;
using Stream = Value<f32, Batch, Seq, Embed>;

template <class D>
constexpr void split_over(tg::AnyValue auto&... weights) {
  ((weights = tg::shard_tensor<Grid, Replicate, Shard<D>>(weights)), ...);
}

/// Turns each feature of the first half together with its partner in the second, by an angle that grows with
/// the position.
constexpr auto rotated(tg::AnyValue auto x) {
  const auto log_base = tg::log(tg::full<f32>(x, 10'000));
  const auto angle =
      tg::iota<Seq, f32>(x) * tg::exp(-log_base * tg::iota<Half, f32>(x) / tg::extent<Half, f32>(x));
  const auto cos = tg::cos(angle), sin = tg::sin(angle);
  const auto first = tg::slice<Feature, Half>(x), second = tg::slice<Feature, Half>(x, 4);
  return tg::concat<Feature, Half, Half>(first * cos - second * sin, second * cos + first * sin);
}

constexpr Stream attend(Attention w, Stream x) {
  split_over<Head>(w.q, w.k, w.v, w.o);
  x = tg::rms_norm<Embed>(x, w.norm);
  const auto q = rotated(tg::contract<Embed>(x, w.q));
  const auto k = tg::rename<Seq, Key>(rotated(tg::contract<Embed>(x, w.k)));
  const auto v = tg::rename<Seq, Key>(tg::contract<Embed>(x, w.v));
  const auto heads = tg::attention<Feature, Key>(q, k, v, tg::causal_mask<Seq, Key>(x));
  return tg::contract<Head, Group, Feature>(heads, w.o);
}

constexpr Stream feed_forward(Mlp w, Stream x) {
  split_over<Hidden>(w.gate, w.up, w.down);
  x = tg::rms_norm<Embed>(x, w.norm);
  return tg::contract<Hidden>(tg::silu(tg::contract<Embed>(x, w.gate)) * tg::contract<Embed>(x, w.up),
                              w.down);
}

constexpr Value<f32> loss(Llama w, Tokens tokens, Tokens labels) {
  tokens = tg::shard_tensor<Grid, Shard<Batch>, Replicate>(tokens);
  const Stream last = tg::repeat(w.layers, tg::gather<Vocab>(w.embedding, tokens), [](Block block, Stream x) {
    x = x + attend(block.attention, x);
    return x + feed_forward(block.mlp, x);
  });
  return tg::cross_entropy<Vocab>(tg::contract<Embed>(tg::rms_norm<Embed>(last, w.norm), w.embedding),
                                  labels);
}

/// Returns the loss of the trained weights.
double train(const tg::Options& options, const char* file) {
  tg::Tensor<i64, Batch, Seq> tokens({4, 64}), labels({4, 64});
  for (int row = 0; row < 4; ++row) {
    for (int i = 0; i < 64; ++i) {
      tokens(row, i) = i * (row + 1) % 50;  // each row counts in its own steps
      labels(row, i) = (i + 1) * (row + 1) % 50;
    }
  }
  auto weights = tg::weights_for<loss>(options);
  weights.randomize(/*seed=*/1, /*deviation=*/0.1);
  for (const char* gain : {"layers.attention.norm", "layers.mlp.norm", "norm"}) weights.at(gain).fill(1);
  auto trainer = tg::bind<loss>(weights, tg::AdamW{.lr = 5e-3}, options);
  for (int step = 0; step < 10; ++step) trainer.step(tokens, labels);
  if (file != nullptr) tg::save_weights(weights, file, *options.communicator);
  if (options.communicator != nullptr && options.communicator->rank() == 0)
    std::cout << trainer.plan().summary;
  return trainer.step(tokens, labels).loss;
}

int main(int argc, char** argv) try {
  const double alone = train({}, nullptr);
  double sharded = 0;
  tg::run_ranks(4, [&](tg::Communicator& ranks) {
    const tg::Options options{
        .budget = tg::Budget("25%"), .mesh = tg::MeshShape("dp=2,tp=2"), .communicator = &ranks, .zero = 1};
    const double own = train(options, argc > 1 ? argv[1] : nullptr);
    if (ranks.rank() == 0) sharded = own;
  });
  std::cout << "loss: " << alone << " alone, and " << sharded << " sharded\n";
  return alone < 3 && std::abs(alone - sharded) < 1e-4 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const tg::Error& error) {
  std::cerr << error.what() << '\n';
  return EXIT_FAILURE;
}
