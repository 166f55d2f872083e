// GPT-2. Members have Hugging Face's names, so a parameter's path is also its name in a file.
#pragma once

#include <tgraph/tgraph.hpp>

namespace gpt::model {

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Seq : tg::Dim<"seq"> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Position : tg::Dim<"position"> {};
struct Vocab : tg::Dim<"vocab"> {};
struct Embed : tg::Dim<"embed"> {};
struct Qkv : tg::Dim<"qkv", 3> {};
struct Head : tg::Dim<"head"> {};
struct Feature : tg::Dim<"feature"> {};
struct Hidden : tg::Dim<"hidden"> {};
struct Layer : tg::Dim<"layer"> {};

struct Data : tg::Axis<"dp"> {};
struct Model : tg::Axis<"tp"> {};
using Grid = tg::Mesh<Data, Model>;

inline constexpr tg::Setting epsilon{"epsilon", 1e-5};
inline constexpr tg::Setting dropout{"dropout", 0};
inline constexpr tg::Setting sequence_parallel{"sequence_parallel", 0};

template <class Weight, class Bias>
struct Affine {
  BOOST_HANA_DEFINE_STRUCT(Affine, (Weight, weight), (Bias, bias));
};

using Norm = Affine<Value<f32, Embed>, Value<f32, Embed>>;

struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention,
                           (Affine<Value<f32, Embed, Qkv, Head, Feature>, Value<f32, Qkv, Head, Feature>>,
                            c_attn),
                           (Affine<Value<f32, Head, Feature, Embed>, Value<f32, Embed>>, c_proj));
};

struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Affine<Value<f32, Embed, Hidden>, Value<f32, Hidden>>, c_fc),
                           (Affine<Value<f32, Hidden, Embed>, Value<f32, Embed>>, c_proj));
};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Norm, ln_1), (Attention, attn), (Norm, ln_2), (Mlp, mlp));
};

template <class Row>
struct Embedding {
  BOOST_HANA_DEFINE_STRUCT(Embedding, (Value<f32, Row, Embed>, weight));
};

struct Gpt {
  BOOST_HANA_DEFINE_STRUCT(Gpt, (Embedding<Vocab>, wte), (Embedding<Position>, wpe),
                           (tg::Stacked<Layer, Block>, h), (Norm, ln_f));
};

using Tokens = Value<i64, Batch, Seq>;
using Stream = Value<f32, Batch, Seq, Embed>;

// Tensor parallelism as in Megatron-LM: these annotations, and one on the embedding, are all of it.
template <class D>
constexpr void split_over(tg::AnyValue auto&... weights) {
  ((weights = tg::shard_tensor<Grid, tg::Replicate, tg::Shard<D>>(weights)), ...);
}

// With sequence parallelism, the residual stream is split between the matrix products.
constexpr Stream scattered(Stream x) {
  return tg::reshard_if<Grid, tg::Shard<Batch>, tg::Shard<Seq>>(sequence_parallel, x);
}
constexpr Stream gathered(Stream x) {
  return tg::reshard_if<Grid, tg::Shard<Batch>, tg::Replicate>(sequence_parallel, x);
}

constexpr Stream norm(Norm w, Stream x) {
  return gathered(tg::layer_norm<Embed>(x, w.weight, w.bias, epsilon));
}

constexpr Stream attend(Attention w, Stream x) {
  split_over<Head>(w.c_attn.weight, w.c_attn.bias, w.c_proj.weight);
  const auto qkv = tg::contract<Embed>(x, w.c_attn.weight) + w.c_attn.bias;
  const auto q = tg::take<Qkv>(qkv, 0);
  const auto k = tg::rename<Seq, Key>(tg::take<Qkv>(qkv, 1));
  const auto v = tg::rename<Seq, Key>(tg::take<Qkv>(qkv, 2));
  const auto heads = tg::attention<Feature, Key>(q, k, v, tg::causal_mask<Seq, Key>(x), dropout);
  return scattered(tg::contract<Head, Feature>(heads, w.c_proj.weight)) + w.c_proj.bias;
}

constexpr Stream feed_forward(Mlp w, Stream x) {
  split_over<Hidden>(w.c_fc.weight, w.c_fc.bias, w.c_proj.weight);
  const auto hidden = tg::gelu_tanh(tg::contract<Embed>(x, w.c_fc.weight) + w.c_fc.bias);
  return scattered(tg::contract<Hidden>(hidden, w.c_proj.weight)) + w.c_proj.bias;
}

constexpr Stream block(Block w, Stream x) {
  x = x + tg::dropout(attend(w.attn, norm(w.ln_1, x)), dropout);
  return x + tg::dropout(feed_forward(w.mlp, norm(w.ln_2, x)), dropout);
}

constexpr Stream transformer(Gpt w, Tokens tokens) {
  split_over<Vocab>(w.wte.weight);
  const Stream x =
      scattered(tg::gather<Vocab>(w.wte.weight, tokens)) + tg::slice<Position, Seq>(w.wpe.weight);
  return norm(w.ln_f, tg::repeat(w.h, tg::dropout(x, dropout), block));
}

constexpr Value<f32> loss(Gpt w, Tokens tokens, Tokens labels) {
  tokens = tg::shard_tensor<Grid, tg::Shard<Batch>, tg::Replicate>(tokens);
  return tg::cross_entropy<Vocab>(tg::contract<Embed>(transformer(w, tokens), w.wte.weight), labels);
}

}  // namespace gpt::model
