// From an image file to the network's input.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <tgraph/core/dtype.hpp>

namespace resnet {

using tgraph::Index;

/// As timm evaluates: the shorter side is scaled to `size / crop`, and the middle square is kept.
struct Preprocessing {
  Index size = 224;
  double crop = 0.875;
  bool is_bicubic = true;  // or else bilinear
  std::array<double, 3> mean = {0.485, 0.456, 0.406}, deviation = {0.229, 0.224, 0.225};
};

/// Reads a JPEG or a PNG into `out`, which is [3, size, size]. A damaged file is refused, even if part of it
/// could be shown.
void read_image(const std::filesystem::path& path, const Preprocessing& how, std::span<float> out);

}  // namespace resnet
