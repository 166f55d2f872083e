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
struct Rank : tg::Dim<"rank"> {};

struct Data : tg::Axis<"dp"> {};
struct Model : tg::Axis<"tp"> {};
using Grid = tg::Mesh<Data, Model>;

inline constexpr tg::Setting epsilon{"epsilon", 1e-5};
inline constexpr tg::Setting embedding_dropout{"embd_pdrop", 0};
inline constexpr tg::Setting attention_dropout{"attn_pdrop", 0};
inline constexpr tg::Setting residual_dropout{"resid_pdrop", 0};
inline constexpr tg::Setting lora_scale{"lora_scale", 1};
inline constexpr tg::Setting sequence_parallel{"sequence_parallel", 0};

template <class Weight, class Bias>
struct Affine {
  BOOST_HANA_DEFINE_STRUCT(Affine, (Weight, weight), (Bias, bias));
};

using Norm = Affine<Value<f32, Embed>, Value<f32, Embed>>;

using Projection = Affine<Value<f32, Embed, Qkv, Head, Feature>, Value<f32, Qkv, Head, Feature>>;

/// With LoRA, the weight counts as itself plus the product of two thin matrices.
struct AdaptedProjection {
  BOOST_HANA_DEFINE_STRUCT(AdaptedProjection, (Value<f32, Embed, Qkv, Head, Feature>, weight),
                           (Value<f32, Qkv, Head, Feature>, bias), (Value<f32, Rank, Embed>, lora_A),
                           (Value<f32, Qkv, Head, Feature, Rank>, lora_B));
};

template <class P>
struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention, (P, c_attn),
                           (Affine<Value<f32, Head, Feature, Embed>, Value<f32, Embed>>, c_proj));
};

struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Affine<Value<f32, Embed, Hidden>, Value<f32, Hidden>>, c_fc),
                           (Affine<Value<f32, Hidden, Embed>, Value<f32, Embed>>, c_proj));
};

template <class P>
struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Norm, ln_1), (Attention<P>, attn), (Norm, ln_2), (Mlp, mlp));
};

template <class Row>
struct Embedding {
  BOOST_HANA_DEFINE_STRUCT(Embedding, (Value<f32, Row, Embed>, weight));
};

template <class P>
struct GptWith {
  BOOST_HANA_DEFINE_STRUCT(GptWith, (Embedding<Vocab>, wte), (Embedding<Position>, wpe),
                           (tg::Stacked<Layer, Block<P>>, h), (Norm, ln_f));
};

using Gpt = GptWith<Projection>;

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

constexpr auto project(Projection w, Stream x) {
  split_over<Head>(w.weight, w.bias);
  return tg::contract<Embed>(x, w.weight) + w.bias;
}

constexpr auto project(AdaptedProjection w, Stream x) {
  split_over<Head>(w.lora_B);
  return project(Projection{w.weight, w.bias}, x) +
         tg::contract<Rank>(tg::contract<Embed>(x, w.lora_A) * lora_scale, w.lora_B);
}

template <class P>
constexpr Stream attend(Attention<P> w, Stream x) {
  split_over<Head>(w.c_proj.weight);
  const auto qkv = project(w.c_attn, x);
  const auto q = tg::take<Qkv>(qkv, 0);
  const auto k = tg::rename<Seq, Key>(tg::take<Qkv>(qkv, 1));
  const auto v = tg::rename<Seq, Key>(tg::take<Qkv>(qkv, 2));
  const auto heads = tg::attention<Feature, Key>(q, k, v, tg::causal_mask<Seq, Key>(x), attention_dropout);
  return scattered(tg::contract<Head, Feature>(heads, w.c_proj.weight)) + w.c_proj.bias;
}

constexpr Stream feed_forward(Mlp w, Stream x) {
  split_over<Hidden>(w.c_fc.weight, w.c_fc.bias, w.c_proj.weight);
  const auto hidden = tg::gelu_tanh(tg::contract<Embed>(x, w.c_fc.weight) + w.c_fc.bias);
  return scattered(tg::contract<Hidden>(hidden, w.c_proj.weight)) + w.c_proj.bias;
}

template <class P>
constexpr Stream block(Block<P> w, Stream x) {
  x = x + tg::dropout(attend(w.attn, norm(w.ln_1, x)), residual_dropout);
  return x + tg::dropout(feed_forward(w.mlp, norm(w.ln_2, x)), residual_dropout);
}

template <class P>
constexpr Stream transformer(GptWith<P> w, Tokens tokens) {
  split_over<Vocab>(w.wte.weight);
  const Stream x =
      scattered(tg::gather<Vocab>(w.wte.weight, tokens)) + tg::slice<Position, Seq>(w.wpe.weight);
  return norm(w.ln_f, tg::repeat(w.h, tg::dropout(x, embedding_dropout), block<P>));
}

template <class P>
constexpr Value<f32> loss_with(GptWith<P> w, Tokens tokens, Tokens labels) {
  tokens = tg::shard_tensor<Grid, tg::Shard<Batch>, tg::Replicate>(tokens);
  return tg::cross_entropy<Vocab>(tg::contract<Embed>(transformer(w, tokens), w.wte.weight), labels);
}

inline constexpr auto loss = loss_with<Projection>;
inline constexpr auto adapted_loss = loss_with<AdaptedProjection>;

}  // namespace gpt::model
