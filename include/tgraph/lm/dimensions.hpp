// The dimensions, the mesh and the settings of the library's language models.
#pragma once

#include <tgraph/graph/value.hpp>
#include <tgraph/shard/mesh.hpp>

namespace tgraph::lm {

struct Batch : Dim<"batch"> {};
struct Seq : Dim<"seq"> {};
struct Key : Alias<Seq, "key"> {};
struct Position : Dim<"position"> {};
struct Vocab : Dim<"vocab"> {};
struct Embed : Dim<"embed"> {};
struct Qkv : Dim<"qkv", 3> {};
struct Head : Dim<"head"> {};    // of keys and values
struct Group : Dim<"group"> {};  // the queries that share one
struct Feature : Dim<"feature"> {};
struct Pair : Dim<"pair"> {};  // of features that turn together
struct Hidden : Dim<"hidden"> {};
struct Layer : Dim<"layer"> {};

struct DataAxis : Axis<"dp"> {};
struct TensorAxis : Axis<"tp"> {};
using Grid = Mesh<DataAxis, TensorAxis>;

using Tokens = Value<i64, Batch, Seq>;
using Activations = Value<f32, Batch, Seq, Embed>;

/// Of any size in a config. An f32 holds each integer up to it.
inline constexpr Index max_extent = Index{1} << 24;

namespace settings {

inline constexpr Setting epsilon{"epsilon", 1e-5};
inline constexpr Setting embedding_dropout{"embd_pdrop", 0};
inline constexpr Setting attention_dropout{"attn_pdrop", 0};
inline constexpr Setting residual_dropout{"resid_pdrop", 0};
inline constexpr Setting sequence_parallel{"sequence_parallel", 0};
/// How many tokens each sees, itself included.
inline constexpr Setting window{"sliding_window", max_extent};

// Of the Llama family:
inline constexpr Setting rope_base{"rope_theta", 10'000}, rope_factor{"rope_factor", 1},
    rope_context{"rope_context", 0}, rope_low{"rope_low", 1}, rope_high{"rope_high", 4};
inline constexpr Setting qkv_bias{"qkv_bias", 0}, output_bias{"output_bias", 0}, mlp_bias{"mlp_bias", 0},
    qk_norm{"qk_norm", 0}, untied{"untied", 0};
/// As in PyTorch's embeddings, looking this token up gives no gradient.
inline constexpr Setting padding_token{"pad_token_id", -1};

// Of sampling:
inline constexpr Setting temperature{"temperature", 1}, top_k{"top_k", 0}, top_p{"top_p", 1},
    min_p{"min_p", 0}, repetition_penalty{"repetition_penalty", 1};

}  // namespace settings
}  // namespace tgraph::lm
