// What the language models share. A model is a parameter struct with two functions beside it:
//
//   final_states(w, tokens, positions, attend)   the activations that the output layer reads
//   output_matrix(w)                             that layer's [Vocab, Embed]
//
// The loss and decoding differ only in `attend(q, k, v)`.
#pragma once

#include <tgraph/lm/dimensions.hpp>
#include <tgraph/nn/cached_attention.hpp>
#include <tgraph/tgraph.hpp>

namespace tgraph::lm {

template <class Weight, class Bias>
struct Affine {
  BOOST_HANA_DEFINE_STRUCT(Affine, (Weight, weight), (Bias, bias));
};

template <class... Ds>
struct Unbiased {
  BOOST_HANA_DEFINE_STRUCT(Unbiased, (Value<f32, Ds...>, weight));
};

/// Tensor parallelism, as in Megatron-LM.
template <class D>
constexpr void split_over(AnyValue auto&... weights) {
  ((weights = shard_tensor<Grid, Replicate, Shard<D>>(weights)), ...);
}

// With sequence parallelism, the residual stream is split between the matrix products.
constexpr Activations scattered(Activations x) {
  return reshard_if<Grid, Shard<Batch>, Shard<Seq>>(settings::sequence_parallel, x);
}
constexpr Activations gathered(Activations x) {
  return reshard_if<Grid, Shard<Batch>, Replicate>(settings::sequence_parallel, x);
}

constexpr auto by_rows(AnyValue auto x) { return shard_tensor<Grid, Shard<Batch>, Replicate>(x); }

/// The logits of the token after each. A token sees as many before it as its position says, so sequences that
/// are packed into one row, each counting from 0, do not see each other.
template <class Model>
constexpr Value<f32, Batch, Seq, Vocab> logits(Model w, Tokens tokens, Tokens positions) {
  tokens = by_rows(tokens), positions = by_rows(positions);
  const auto reach = minimum(cast<i32>(positions), cast<i32>(full<f32>(tokens, settings::window)) - 1);
  const auto first = iota<Seq, i32>(tokens) - reach;
  const auto attend = [first](auto q, auto k, auto v) {
    const auto keys = iota<Key, i32>(q);
    const auto is_near = first <= keys;
    return attention<Feature, Key>(q, rename<Seq, Key>(k), rename<Seq, Key>(v),
                                   is_near & (iota<Seq, i32>(q) >= keys), settings::attention_dropout);
  };
  const Activations states = final_states(w, tokens, positions, attend);
  return contract<Embed>(states, output_matrix(w));
}

/// The mean over the labels that are not `ignored_label`.
template <class Model>
constexpr Value<f32> loss(Model w, Tokens tokens, Tokens labels, Tokens positions) {
  return cross_entropy<Vocab>(logits(w, tokens, positions), labels);
}

/// The logits of the token after each row's last, with `cached_attention`: the earlier tokens are those of
/// earlier runs. Padding goes in front.
template <class Model>
constexpr Value<f32, Batch, Vocab> next_logits(Model w, Tokens tokens, Tokens positions) {
  tokens = by_rows(tokens), positions = by_rows(positions);
  const auto attend = [positions](auto q, auto k, auto v) {
    return cached_attention<Feature>(q, k, v, positions, settings::window);
  };
  const Activations states = final_states(w, tokens, maximum(positions, 0), attend);
  const auto last = gather<Seq>(states, extent<Seq>(tokens) - 1);
  return contract<Embed>(last, output_matrix(w));
}

}  // namespace tgraph::lm
