// Finds a model's files in a folder.
#include "folder.hpp"

#include <algorithm>
#include <system_error>
#include <tgraph/io/checkpoint_file.hpp>

#include "adapter.hpp"
#include "tokenizer.hpp"

namespace gpt {

namespace fs = std::filesystem;
using tgraph::detail::checkpoint_name;
using tgraph::detail::fail;

std::optional<fs::path> find_weights(const fs::path& folder) {
  fs::path weights = tgraph::SafetensorsFile::path_in(folder);
  if (is_there(weights)) return weights;
  if (has_adapter(folder))
    fail(folder.string(), " holds an adapter. Give it as --adapter, and its base as --model.");
  for (const char* other : other_formats) {
    if (is_there(folder / other)) fail(weights.string(), " is missing, and ", other, " is not supported.");
  }
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    const std::string name = file.filename().string();
    if (is_there(file) &&
        (name == checkpoint_name || (name.starts_with("model") && name.ends_with(".safetensors"))))
      fail(weights.string(), " is missing, and ", name, " does not stand in for it.");
  }
  return std::nullopt;
}

bool has_weights(const fs::path& folder) {
  return is_there(tgraph::SafetensorsFile::path_in(folder)) || is_there(folder / checkpoint_name) ||
         std::ranges::any_of(other_formats, [&](const char* name) { return is_there(folder / name); });
}

bool has_adapter(const fs::path& folder) {
  return is_there(folder / adapter_config) || is_there(folder / adapter_weights);
}

std::vector<fs::path> model_files(const fs::path& folder) {
  std::vector<fs::path> files;
  for (const char* name : {checkpoint_name, model_weights, "model.safetensors.index.json", adapter_weights,
                           adapter_config, model_config, base_config, generation_config})
    files.push_back(folder / name);
  for (const char* name : other_formats) files.push_back(folder / name);
  for (const std::string_view name : tokenizer_files()) files.push_back(folder / name);
  if (!is_there(folder / "model.safetensors.index.json")) return files;
  std::error_code ignored;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    const std::string name = file.filename().string();
    if (name.starts_with("model-") && name.ends_with(".safetensors")) files.push_back(file);
  }
  return files;
}

}  // namespace gpt
