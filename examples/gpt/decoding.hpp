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
  const auto cached_block = [start](Block<Projection> b, Stream x) {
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

namespace gpt {

/// Follows a sequence as it grows.
class Decoder {
 public:
  /// The most tokens in one call, which bounds the activations of a long prompt.
  static constexpr tg::Index piece = 256;

  /// The model sees the latest `window` tokens. The options' sizes are for one sequence of up to `piece` of
  /// them.
  Decoder(const tg::Weights<model::Gpt>& weights, const tg::Options& options, tg::Index window)
      : window_(window), program_(weights, with_capacity(options, window)) {}

  [[nodiscard]] const tg::Plan& plan() const { return program_.plan(); }

  /// The logits of the token after `tokens`, which are those of the last call and at least one more.
  std::span<const float> next(std::span<const tg::i64> tokens) {
    // Positions are absolute, so once the window slides, all that was cached is out of date.
    if (std::ssize(tokens) > window_) {
      tokens = tokens.last(static_cast<std::size_t>(window_));
      cached_ = 0;
    }
    for (;;) {
      const tg::Index count = std::min(piece, std::ssize(tokens) - cached_);
      const auto logits = program_({{1, count}, {tokens.begin() + cached_, static_cast<std::size_t>(count)}},
                                   {{}, {&cached_, 1}});
      cached_ += count;
      if (cached_ == std::ssize(tokens)) return logits.values();
    }
  }

 private:
  static tg::Options with_capacity(tg::Options options, tg::Index positions) {
    options.settings["capacity"] = static_cast<double>(positions);
    return options;
  }

  tg::Index window_;
  tg::Program<model::decode> program_;
  tg::i64 cached_ = 0;
};

}  // namespace gpt
