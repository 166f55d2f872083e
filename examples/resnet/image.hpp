// From an image file to the network's input.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <tgraph/core/dtype.hpp>

namespace resnet {

using tgraph::Index;

/// As timm evaluates: the picture is scaled to a frame of `size / crop`, and the middle `size` is kept.
struct Preprocessing {
  enum class Fit { center, squash, border };  // it covers the frame, is stretched to it, or lies within it
  enum class Filter { bilinear = 1, bicubic = 2, lanczos = 3 };  // each value is the filter's radius

  Index height = 224, width = 224;
  double crop = 0.875;
  Fit fit = Fit::center;
  Filter filter = Filter::bicubic;
  std::array<double, 3> mean = {0.485, 0.456, 0.406}, deviation = {0.229, 0.224, 0.225};
};

/// Whether the file starts as a JPEG or a PNG does.
bool is_image(const std::filesystem::path& path);

/// Reads a JPEG or a PNG into `out`, which is [3, height, width]. One whose pixels are cut short is refused,
/// and a lesser flaw is reported on standard error.
void read_image(const std::filesystem::path& path, const Preprocessing& how, std::span<float> out);

}  // namespace resnet
