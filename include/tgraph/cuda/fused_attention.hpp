// Attention as cuDNN takes it: in 16 bits, with two batch dimensions and adjacent features.
#pragma once

#include <array>
#include <compare>
#include <tgraph/core/dtype.hpp>

namespace tgraph::detail::cuda {

/// The forward pass, and then the backward one if `grad` is given. Scores are scaled by 1 / sqrt(features).
struct FusedAttention {
  /// Of the workspace and the statistics. A tensor's address and strides are multiples of 16 bytes.
  static constexpr Index alignment = 256;
  enum Port : std::uint8_t { q, k, v, bias, out, grad, dq, dk, dv, ports };

  /// In elements. One that is 0 repeats the bias; of another tensor, that dimension has one index.
  struct Strides {
    Index batch = 0, head = 0, row = 0;
    friend auto operator<=>(const Strides&, const Strides&) = default;
  };

  /// All that a plan depends on.
  struct Form {
    DType type = DType::bf16;
    Index batch = 1, heads = 1, queries = 1, keys = 1, features = 8, values = 8;
    bool is_causal = false;  // the last query sees all the keys, and each before it one fewer
    bool has_bias = false, is_backward = false;
    std::array<Strides, ports> strides = {};

    [[nodiscard]] Index rows(Port port) const {
      return port == k || port == v || port >= dk ? keys : queries;
    }
    [[nodiscard]] Index columns(Port port) const {
      return port == bias ? keys : port == q || port == k || port == dq || port == dk ? features : values;
    }

    /// In bytes, for that many of batch x heads. To do without atomics, the backward pass stores the gradient
    /// of every score.
    [[nodiscard]] Index workspace_for(Index items) const {
      constexpr Index tile = 128;
      return 4 * alignment +
             (is_backward ? items * round_up(queries, tile) * (2 * round_up(keys, tile) + 4) : 0);
    }

    friend auto operator<=>(const Form&, const Form&) = default;
  };

  Form form;
  std::array<void*, ports> data = {};
  void* statistics = nullptr;  // f32 [batch, head, query], from the forward pass for the backward one
  void* workspace = nullptr;
};

}  // namespace tgraph::detail::cuda
