// Finds the weights in a model folder; stages a folder's files and replaces them together.
#include "folder.hpp"

#include <nlohmann/json.hpp>
#include <system_error>
#include <tgraph/io/staged_files.hpp>

#include "adapter.hpp"
#include "data.hpp"

namespace gpt {
namespace {

namespace fs = std::filesystem;
using tgraph::detail::fail;
using tgraph::detail::File;
using tgraph::detail::StagedFiles;

/// What training does not change, but belongs with the weights.
constexpr const char* companions[] = {"vocab.json",
                                      "merges.txt",
                                      "tokenizer.json",
                                      "tokenizer_config.json",
                                      "added_tokens.json",
                                      "special_tokens_map.json",
                                      "generation_config.json"};

std::string config_to_save(const Config& config) {
  auto json = nlohmann::json::parse(config.json);
  json["model_type"] = "gpt2";
  json["architectures"] = {"GPT2LMHeadModel"};
  json["dtype"] = "float32";
  if (json.contains("torch_dtype")) json["torch_dtype"] = "float32";
  return json.dump(2) + "\n";
}

void stage_text(StagedFiles& files, const fs::path& path, const std::string& content) {
  files.write(path, [&](File& file) { file.write(content); });
}

}  // namespace

std::optional<fs::path> find_weights(const fs::path& folder) {
  fs::path weights = tgraph::SafetensorsFile::path_in(folder);
  if (fs::exists(fs::symlink_status(weights))) return weights;
  if (fs::exists(folder / adapter_weights))
    fail(folder.string(), " holds an adapter. Give it as --adapter, and its base as --model.");
  for (const char* other :
       {"pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "flax_model.msgpack"}) {
    if (fs::exists(folder / other)) fail(weights.string(), " is missing, and ", other, " is not supported.");
  }
  return std::nullopt;
}

std::vector<fs::path> model_files(const fs::path& folder) {
  std::vector<fs::path> files = {folder / "config.json", folder / "model.safetensors",
                                 folder / "checkpoint.safetensors", folder / adapter_weights,
                                 folder / adapter_config};
  for (const char* name : companions) files.push_back(folder / name);
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    const std::string name = file.filename().string();
    if (name == "model.safetensors.index.json" ||
        (name.starts_with("model-") && name.ends_with(".safetensors")))
      files.push_back(file);
  }
  return files;
}

void stage_folder(StagedFiles& files, const fs::path& destination, const fs::path& source,
                  const Config& config, const tgraph::SafetensorsWriter& weights, const char* weights_name) {
  tgraph::detail::create_folder(destination);
  tgraph::detail::stage_safetensors(files, destination / weights_name, weights, {{"format", "pt"}});
  for (const char* name : companions) {
    if (fs::exists(source / name)) {
      stage_text(files, destination / name, read_file(source / name));
    } else {
      files.remove(destination / name);
    }
  }
  // Last, so that a new folder that has a config has all the rest.
  stage_text(files, destination / "config.json", config_to_save(config));
}

void check_writable(const fs::path& destination, bool for_adapter) {
  if (destination.empty()) fail("cannot save to a folder with an empty name.");
  try {
    fs::path existing = fs::absolute(destination);
    while (!fs::exists(fs::symlink_status(existing))) existing = existing.parent_path();
    if (!fs::is_directory(existing)) fail(existing.string(), " is not a folder.");
    if (fs::exists(for_adapter ? tgraph::SafetensorsFile::path_in(destination)
                               : destination / adapter_weights))
      fail("it holds ", for_adapter ? "a whole model" : "an adapter", ". Choose another folder.");

    // Permission bits do not tell of read-only mounts or a full disk; a write that is never committed does.
    StagedFiles probe;
    stage_text(probe, existing / "model.safetensors", "probe");
    probe.remove(destination / "config.json");
    probe.remove(destination / "checkpoint.safetensors");
    for (const char* name : companions) probe.remove(destination / name);
  } catch (const std::runtime_error& error) {
    fail("cannot save to ", destination.string(), ": ", error.what());
  }
}

}  // namespace gpt
