// BERT with pooling. Members have Hugging Face's names, so a parameter's path is its name in a file.
#pragma once

#include <tgraph/tgraph.hpp>

#include "pooling.hpp"

namespace embed::model {

namespace tg = tgraph;
using tg::f32, tg::i64, tg::Value;

struct Batch : tg::Dim<"batch"> {};
struct Seq : tg::Dim<"seq"> {};
struct Key : tg::Alias<Seq, "key"> {};
struct Position : tg::Dim<"position"> {};
struct TokenType : tg::Dim<"token_type"> {};
struct Vocab : tg::Dim<"vocab"> {};
struct Embed : tg::Dim<"embed"> {};
struct Head : tg::Dim<"head"> {};
struct Feature : tg::Dim<"feature"> {};
struct Hidden : tg::Dim<"hidden"> {};
struct Layer : tg::Dim<"layer"> {};

inline constexpr tg::Setting epsilon{"epsilon", 1e-12};
/// Whether embeddings get length 1.
inline constexpr tg::Setting normalize{"normalize", 1};

/// A `Pooling`, and the number of tokens at the start that it leaves out.
inline constexpr tg::Setting pooling{"pooling", static_cast<double>(Pooling::mean)};
inline constexpr tg::Setting prompt_tokens{"prompt_tokens", 0};

template <class Weight, class Bias>
struct Affine {
  BOOST_HANA_DEFINE_STRUCT(Affine, (Weight, weight), (Bias, bias));
};

using Norm = Affine<Value<f32, Embed>, Value<f32, Embed>>;
using Projection = Affine<Value<f32, Head, Feature, Embed>, Value<f32, Head, Feature>>;

/// The way from `Ins` back into the residual stream.
template <class... Ins>
struct Output {
  BOOST_HANA_DEFINE_STRUCT(Output, (Affine<Value<f32, Embed, Ins...>, Value<f32, Embed>>, dense),
                           (Norm, LayerNorm));
};

struct Projections {
  BOOST_HANA_DEFINE_STRUCT(Projections, (Projection, query), (Projection, key), (Projection, value));
};

struct Attention {
  BOOST_HANA_DEFINE_STRUCT(Attention, (Projections, self), (Output<Head, Feature>, output));
};

struct Intermediate {
  BOOST_HANA_DEFINE_STRUCT(Intermediate, (Affine<Value<f32, Hidden, Embed>, Value<f32, Hidden>>, dense));
};

struct Block {
  BOOST_HANA_DEFINE_STRUCT(Block, (Attention, attention), (Intermediate, intermediate),
                           (Output<Hidden>, output));
};

struct Encoder {
  BOOST_HANA_DEFINE_STRUCT(Encoder, (tg::Stacked<Layer, Block>, layer));
};

template <class Row>
struct Table {
  BOOST_HANA_DEFINE_STRUCT(Table, (Value<f32, Row, Embed>, weight));
};

struct Embeddings {
  BOOST_HANA_DEFINE_STRUCT(Embeddings, (Table<Vocab>, word_embeddings),
                           (Table<Position>, position_embeddings), (Table<TokenType>, token_type_embeddings),
                           (Norm, LayerNorm));
};

struct Bert {
  BOOST_HANA_DEFINE_STRUCT(Bert, (Embeddings, embeddings), (Encoder, encoder));
};

using Tokens = Value<i64, Batch, Seq>;
using Stream = Value<f32, Batch, Seq, Embed>;
/// False for padding.
using Mask = Value<bool, Batch, Seq>;

constexpr Stream norm(Norm w, Stream x) { return tg::layer_norm<Embed>(x, w.weight, w.bias, epsilon); }

constexpr auto project(auto w, Stream x) { return tg::contract<Embed>(x, w.weight) + w.bias; }

template <class... Ins>
constexpr Stream add_and_norm(Output<Ins...> w, Stream x, tg::AnyValue auto branch) {
  return norm(w.LayerNorm, x + (tg::contract<Ins...>(branch, w.dense.weight) + w.dense.bias));
}

constexpr auto attend(Projections w, Stream x, Mask mask) {
  const auto q = project(w.query, x);
  const auto k = tg::rename<Seq, Key>(project(w.key, x));
  const auto v = tg::rename<Seq, Key>(project(w.value, x));
  return tg::attention<Feature, Key>(q, k, v, tg::rename<Seq, Key>(mask));
}

constexpr Stream block(Block w, Stream x, Mask mask) {
  x = add_and_norm(w.attention.output, x, attend(w.attention.self, x, mask));
  return add_and_norm(w.output, x, tg::gelu(project(w.intermediate.dense, x)));
}

constexpr Stream look_up(Embeddings w, Tokens tokens) {
  const Stream words = tg::gather<Vocab>(w.word_embeddings.weight, tokens);
  const auto first_segment = tg::take<TokenType>(w.token_type_embeddings.weight, 0);
  return norm(w.LayerNorm, words + first_segment + tg::slice<Position, Seq>(w.position_embeddings.weight));
}

/// All modes but `max` are a weighted sum of the tokens.
constexpr Value<f32, Batch, Embed> pool(Stream x, Mask mask, Value<i64, Batch> lengths) {
  const auto is = [x](Pooling mode) {
    return tg::equal(tg::full<f32>(x, pooling), static_cast<double>(mode));
  };
  const auto position = tg::cast<f32>(tg::iota<Seq>(x));
  const Mask counts = mask & (position >= prompt_tokens);
  const auto is_first = tg::equal(position, prompt_tokens);
  const auto is_last = tg::equal(position + 1, tg::cast<f32>(lengths));
  const Mask is_picked = counts & (is_first | !is(Pooling::cls)) & (is_last | !is(Pooling::lasttoken));
  const auto shares = tg::where(is_picked, tg::where(is(Pooling::weightedmean), position + 1, 1), 0);
  const auto total = tg::maximum(tg::sum<Seq>(shares), 1e-9);
  const auto mean = tg::sum<Seq>(tg::where(is_picked, x * shares, 0)) /
                    tg::where(is(Pooling::mean_sqrt_len_tokens), tg::sqrt(total), total);
  return tg::where(is(Pooling::max),
                   tg::max<Seq>(tg::where(counts, x, -std::numeric_limits<f32>::infinity())), mean);
}

/// A row of `tokens` is padding from its length on.
constexpr Value<f32, Batch, Embed> sentence_embeddings(Bert w, Tokens tokens, Value<i64, Batch> lengths) {
  const Mask mask = lengths > tg::iota<Seq>(tokens);
  const Stream x = tg::repeat(w.encoder.layer, look_up(w.embeddings, tokens),
                              [mask](Block layer, Stream state) { return block(layer, state, mask); });
  const auto pooled = pool(x, mask, lengths);
  const auto magnitude = tg::maximum(tg::sqrt(tg::contract<Embed>(pooled, pooled)), 1e-12);
  return pooled / tg::where(tg::full<f32>(pooled, normalize) > 0, magnitude, 1);
}

}  // namespace embed::model
