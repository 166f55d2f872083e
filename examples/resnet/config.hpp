// timm's config.json, and the names of the classes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "image.hpp"

namespace resnet {

struct Config {
  Preprocessing preprocessing;
  std::optional<Index> classes;
};

/// Refuses, by name, a key that makes it another network than the plain ResNet-18.
Config read_config(const std::filesystem::path& path);

/// From a config of timm or of transformers. A class that has no name there gets an empty one.
std::vector<std::string> labels_in_config(const std::filesystem::path& path, Index classes);

/// From such a config, or from a file with a name on each line. Refuses one that has no names.
std::vector<std::string> read_labels(const std::filesystem::path& path, Index classes);

}  // namespace resnet
