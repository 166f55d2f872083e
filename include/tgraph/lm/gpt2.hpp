// GPT-2. Members have Hugging Face's names.
#pragma once

#include <tgraph/lm/model.hpp>

namespace tgraph::lm {

struct Gpt2 {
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
  BOOST_HANA_DEFINE_STRUCT(Gpt2, (Unbiased<Vocab, Embed>, wte), (Unbiased<Position, Embed>, wpe),
                           (Stacked<Layer, Block>, h), (Norm, ln_f));
};

constexpr Activations normalized(Gpt2::Norm w, Activations x) {
  return gathered(layer_norm<Embed>(x, w.weight, w.bias, settings::epsilon));
}

constexpr Activations self_attention(Gpt2::Attention w, Activations x, const auto& attend) {
  split_over<Head>(w.c_proj.weight, w.c_attn.weight, w.c_attn.bias);
  const auto qkv = contract<Embed>(x, w.c_attn.weight) + w.c_attn.bias;
  const auto q = take<Qkv>(qkv, 0), k = take<Qkv>(qkv, 1), v = take<Qkv>(qkv, 2);
  return scattered(contract<Head, Feature>(attend(q, k, v), w.c_proj.weight)) + w.c_proj.bias;
}

constexpr Activations feed_forward(Gpt2::Mlp w, Activations x) {
  split_over<Hidden>(w.c_fc.weight, w.c_fc.bias, w.c_proj.weight);
  const auto hidden = gelu_tanh(contract<Embed>(x, w.c_fc.weight) + w.c_fc.bias);
  return scattered(contract<Hidden>(hidden, w.c_proj.weight)) + w.c_proj.bias;
}

constexpr Activations final_states(Gpt2 w, Tokens tokens, Tokens positions, const auto& attend) {
  split_over<Vocab>(w.wte.weight);
  const Activations words = scattered(gather<Vocab>(w.wte.weight, tokens));
  const Activations first =
      dropout(words + gather<Position>(w.wpe.weight, positions), settings::embedding_dropout);
  return normalized(w.ln_f, repeat(w.h, first, [&](Gpt2::Block block, Activations x) {
                      x = x + dropout(self_attention(block.attn, normalized(block.ln_1, x), attend),
                                      settings::residual_dropout);
                      return x + dropout(feed_forward(block.mlp, normalized(block.ln_2, x)),
                                         settings::residual_dropout);
                    }));
}

constexpr Value<f32, Vocab, Embed> output_matrix(Gpt2 w) { return w.wte.weight; }

}  // namespace tgraph::lm
