// The files around the network: a timm folder, and tensors in and out.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "config.hpp"

namespace resnet {

struct Stored {
  std::vector<Index> shape;
  std::vector<float> values;
};

struct Folder {
  Preprocessing preprocessing;
  Index classes = 0;
  /// By the names of the model's parameters, and in their layout.
  std::map<std::string, Stored> weights;
};

Folder read_folder(const std::filesystem::path& folder);

/// [n, 3, h, w]
Stored read_pixels(const std::filesystem::path& path);

void write_logits(const std::filesystem::path& path, const Stored& logits);

}  // namespace resnet
