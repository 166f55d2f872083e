// Llama, Mistral, Qwen2 and Qwen3, which differ by settings. Members have Hugging Face's names.
#pragma once

#include <tgraph/lm/model.hpp>
#include <tgraph/nn/rotary.hpp>

namespace tgraph::lm {

/// Weights have the biases, the norms of queries and keys, and `lm_head` only if their settings are on.
struct Llama {
  template <class... Out>
  using FromStream = Affine<Value<f32, Out..., Embed>, Value<f32, Out...>>;
  template <class... In>
  using ToStream = Affine<Value<f32, Embed, In...>, Value<f32, Embed>>;

  struct Attention {
    BOOST_HANA_DEFINE_STRUCT(Attention, (FromStream<Head, Group, Feature>, q_proj),
                             (FromStream<Head, Feature>, k_proj), (FromStream<Head, Feature>, v_proj),
                             (ToStream<Head, Group, Feature>, o_proj), (Unbiased<Feature>, q_norm),
                             (Unbiased<Feature>, k_norm));
  };
  struct Mlp {
    BOOST_HANA_DEFINE_STRUCT(Mlp, (FromStream<Hidden>, gate_proj), (FromStream<Hidden>, up_proj),
                             (ToStream<Hidden>, down_proj));
  };
  struct Block {
    BOOST_HANA_DEFINE_STRUCT(Block, (Unbiased<Embed>, input_layernorm), (Attention, self_attn),
                             (Unbiased<Embed>, post_attention_layernorm), (Mlp, mlp));
  };
  BOOST_HANA_DEFINE_STRUCT(Llama, (Unbiased<Vocab, Embed>, embed_tokens), (Stacked<Layer, Block>, layers),
                           (Unbiased<Embed>, norm), (Unbiased<Vocab, Embed>, lm_head));
};

constexpr Activations normalized(Unbiased<Embed> w, Activations x) {
  return gathered(rms_norm<Embed>(x, w.weight, settings::epsilon));
}

constexpr Activations self_attention(Llama::Attention w, Activations x, const auto& turn,
                                     const auto& attend) {
  const auto project = [x](auto layer) {
    split_over<Head>(layer.weight, layer.bias);
    const auto y = contract<Embed>(x, layer.weight);
    return if_set(settings::qkv_bias, y + layer.bias, y);
  };
  const auto placed = [&](auto y, Unbiased<Feature> norm) {
    return turn(if_set(settings::qk_norm, rms_norm<Feature>(y, norm.weight, settings::epsilon), y));
  };
  split_over<Head>(w.o_proj.weight);
  const auto q = placed(project(w.q_proj), w.q_norm);
  const auto k = placed(project(w.k_proj), w.k_norm);
  const auto heads = attend(q, k, project(w.v_proj));
  const Activations y = scattered(contract<Head, Group, Feature>(heads, w.o_proj.weight));
  return if_set(settings::output_bias, y + w.o_proj.bias, y);
}

constexpr Activations feed_forward(Llama::Mlp w, Activations x) {
  const auto project = [x](Llama::FromStream<Hidden> layer) {
    split_over<Hidden>(layer.weight, layer.bias);
    const auto y = contract<Embed>(x, layer.weight);
    return if_set(settings::mlp_bias, y + layer.bias, y);
  };
  split_over<Hidden>(w.down_proj.weight);
  const auto up = project(w.up_proj);
  const Activations y = scattered(contract<Hidden>(silu(project(w.gate_proj)) * up, w.down_proj.weight));
  return if_set(settings::mlp_bias, y + w.down_proj.bias, y);
}

constexpr Activations final_states(Llama w, Tokens tokens, Tokens positions, const auto& attend) {
  split_over<Vocab>(w.embed_tokens.weight);
  const auto turn =
      rotary<Feature, Pair>(positions, {settings::rope_base, settings::rope_factor, settings::rope_context,
                                        settings::rope_low, settings::rope_high});
  const Activations words = scattered(gather<Vocab>(w.embed_tokens.weight, tokens));
  const auto is_padding = equal(tokens, cast<i64>(full<f32>(tokens, settings::padding_token)));
  const Activations first = if_training<Activations>(where(is_padding, stop_gradient(words), words), words);
  return normalized(w.norm, repeat(w.layers, first, [&](Llama::Block block, Activations x) {
                      x = x +
                          self_attention(block.self_attn, normalized(block.input_layernorm, x), turn, attend);
                      return x + feed_forward(block.mlp, normalized(block.post_attention_layernorm, x));
                    }));
}

constexpr Value<f32, Vocab, Embed> output_matrix(Llama w) {
  split_over<Vocab>(w.embed_tokens.weight, w.lm_head.weight);
  return if_set(settings::untied, w.lm_head.weight, w.embed_tokens.weight);
}

}  // namespace tgraph::lm
