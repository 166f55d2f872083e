// What a model's folder holds, as both `transformers` and `--model` load it.
#pragma once

#include <array>
#include <filesystem>
#include <optional>
#include <tgraph/io/read_file.hpp>
#include <vector>

namespace gpt {

inline constexpr const char* model_weights = "model.safetensors";
inline constexpr const char* model_config = "config.json";
/// The model's config in a folder of adapters. With a config.json there, transformers would not look for the
/// base.
inline constexpr const char* base_config = "base_config.json";
inline constexpr const char* generation_config = "generation_config.json";
inline constexpr std::array other_formats = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                             "tf_model.h5", "flax_model.msgpack"};

using tgraph::detail::is_there;

/// The folder's file of weights; none if it has no weights at all. Weights in another format are refused,
/// rather than taken for a request for random ones.
std::optional<std::filesystem::path> find_weights(const std::filesystem::path& folder);

/// In any format, or in a checkpoint.
bool has_weights(const std::filesystem::path& folder);
bool has_adapter(const std::filesystem::path& folder);

/// The files that loading a folder may read and saving it may replace, whether or not they exist.
std::vector<std::filesystem::path> model_files(const std::filesystem::path& folder);

}  // namespace gpt
