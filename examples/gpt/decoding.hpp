// GPT-2 with a key-value cache: each call reads only the new tokens.
#pragma once

#include "cached_attention.hpp"
#include "model.hpp"

namespace gpt::model {

/// How many positions the cache holds.
inline constexpr tg::Setting capacity{"capacity", 1024};

/// The logits of the token after `tokens`, which stand from position `start` on. The earlier ones are those
/// of earlier calls.
constexpr Value<f32, Batch, Vocab> decode(Gpt w, Tokens tokens, Value<i64> start) {
  const auto cached_block = [start](Block b, Stream x) {
    const auto qkv = tg::contract<Embed>(norm(b.ln_1, x), b.attn.c_attn.weight) + b.attn.c_attn.bias;
    const auto heads =
        tg::call<CachedAttention<Batch, Seq, Qkv, Head, Feature>>(qkv, start, {{"capacity", capacity}});
    x = x + (tg::contract<Head, Feature>(heads, b.attn.c_proj.weight) + b.attn.c_proj.bias);
    return x + feed_forward(b.mlp, norm(b.ln_2, x));
  };
  const Stream x = tg::gather<Vocab>(w.wte.weight, tokens) +
                   tg::gather<Position>(w.wpe.weight, start + tg::iota<Seq>(tokens));
  const auto last = tg::gather<Seq>(tg::repeat(w.h, x, cached_block), tg::extent<Seq>(tokens) - 1);
  return tg::contract<Embed>(tg::layer_norm<Embed>(last, w.ln_f.weight, w.ln_f.bias, epsilon), w.wte.weight);
}

}  // namespace gpt::model
