// Model folders, as both `transformers` and `--model` load them.
#pragma once

#include <filesystem>
#include <optional>
#include <tgraph/io/safetensors.hpp>
#include <vector>

#include "config.hpp"

namespace gpt {

/// The folder's file of weights; none if it has no weights at all. Weights in another format are refused,
/// rather than taken for a request for random ones.
std::optional<std::filesystem::path> find_weights(const std::filesystem::path& folder);

/// The files that loading a folder may read and saving it may replace, whether or not they exist.
std::vector<std::filesystem::path> model_files(const std::filesystem::path& folder);

/// Stages the weights and the config, and gives `destination` the tokenizer files of `source` and no others.
/// The two may be one folder.
void stage_folder(tgraph::detail::StagedFiles& files, const std::filesystem::path& destination,
                  const std::filesystem::path& source, const Config& config,
                  const tgraph::SafetensorsWriter& weights, const char* weights_name = "model.safetensors");

/// Fails now if `stage_folder` could not create its files later, or would mix a model with an adapter. It
/// changes nothing on disk.
void check_writable(const std::filesystem::path& destination, bool for_adapter = false);

}  // namespace gpt
