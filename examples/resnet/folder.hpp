// The files around the network: a timm folder, the classes' names, and tensors in and out.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "image.hpp"

namespace resnet {

struct Stored {
  std::vector<Index> shape;
  std::vector<float> values;
};

struct Folder {
  Preprocessing preprocessing;
  /// By the names of the model's parameters, and in their layout.
  std::map<std::string, Stored> weights;
};

Folder read_folder(const std::filesystem::path& folder);

std::vector<std::string> read_labels(const std::filesystem::path& path, Index classes);

/// [n, 3, h, w]
Stored read_pixels(const std::filesystem::path& path);

void write_logits(const std::filesystem::path& path, const Stored& logits);

}  // namespace resnet
