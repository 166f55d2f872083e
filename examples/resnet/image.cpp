// Scales, crops and normalizes an image. Each byte is the one that timm gets from Pillow.
#include "image.hpp"
#include <common/error.hpp>

#include <algorithm>
#include <cmath>
#include <common/files.hpp>
#include <fstream>
#include <iostream>
#include <numbers>
#include <numeric>

#include "picture.hpp"

namespace resnet {
namespace {

using common::fail;
using Fit = Preprocessing::Fit;
using Filter = Preprocessing::Filter;
using Color = std::array<unsigned char, 3>;

constexpr std::string_view jpeg_signature = "\xFF\xD8", png_signature = "\x89PNG";

/// Pillow's weights are fixed-point numbers with this many bits of fraction.
constexpr int weight_bits = 22;

double real(Index count) { return static_cast<double>(count); }

double weight_at(double x, Filter filter) {
  const auto sinc = [](double t) {
    return t == 0 ? 1 : std::sin(std::numbers::pi * t) / (std::numbers::pi * t);
  };
  if (x >= static_cast<int>(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;  // Catmull-Rom
}

/// The source pixels of one scaled pixel, along one side. Padding has none.
struct Taps {
  Index first = 0;
  std::vector<int> weights;
};

/// For the middle `kept` pixels. The filter widens as the image shrinks, so that it does not alias.
std::vector<Taps> taps_along(Index from, Index to, Index kept, Filter filter) {
  const double scale = real(from) / real(to), stretch = std::max(scale, 1.0);
  const double radius = static_cast<int>(filter) * stretch;
  const Index skipped = to < kept ? (to - kept) / 2 : std::llrint(real(to - kept) / 2);
  std::vector<Taps> all;
  for (Index i = skipped; i < skipped + kept; ++i) {
    Taps& taps = all.emplace_back();
    if (i < 0 || i >= to) continue;
    const double center = (real(i) + 0.5) * scale;
    taps.first = std::max<Index>(0, std::llround(center - radius));
    std::vector<double> weights;
    for (Index at = taps.first; at < std::min<Index>(from, std::llround(center + radius)); ++at)
      weights.push_back(weight_at(std::abs(real(at) + 0.5 - center) / stretch, filter));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    for (const double weight : weights)
      taps.weights.push_back(static_cast<int>(std::lround(std::ldexp(weight / total, weight_bits))));
  }
  return all;
}

/// Scales `count` rows from `top` on, and transposes, so that two calls scale both sides.
Picture scaled_across(Picture& picture, Index top, Index count, const std::vector<Taps>& columns,
                      Color padding) {
  Picture turned(std::ssize(columns), count);
  for (Index row = 0; row < count; ++row) {
    for (Index column = 0; const Taps& taps : columns) {
      std::array<int, 3> sums{};
      for (Index at = taps.first; const int weight : taps.weights) {
        const unsigned char* from = picture.at(top + row, at++);
        for (std::size_t color = 0; color < 3; ++color) sums[color] += weight * from[color];
      }
      unsigned char* to = turned.at(column++, row);
      for (std::size_t color = 0; color < 3; ++color) {
        const int level = std::clamp((sums[color] + (1 << (weight_bits - 1))) >> weight_bits, 0, 255);
        to[color] = taps.weights.empty() ? padding[color] : static_cast<unsigned char>(level);
      }
    }
  }
  return turned;
}

/// Across and then down. The first pass leaves out the rows that the second does not read.
Picture scaled(Picture& picture, std::vector<Taps> rows, const std::vector<Taps>& columns, Color padding) {
  Index top = picture.height(), bottom = 0;
  for (const Taps& taps : rows) {
    if (!taps.weights.empty()) top = std::min(top, taps.first);
    bottom = std::max(bottom, taps.first + std::ssize(taps.weights));
  }
  for (Taps& taps : rows) taps.first -= top;
  Picture half = scaled_across(picture, top, bottom - top, columns, padding);
  return scaled_across(half, 0, half.height(), rows, padding);
}

/// The height and the width before the crop.
std::pair<Index, Index> scaled_size(Index height, Index width, const Preprocessing& how) {
  const auto rows = static_cast<Index>(real(how.height) / how.crop),
             columns = static_cast<Index>(real(how.width) / how.crop);
  if (how.fit == Fit::squash) return {rows, columns};
  // timm rounds down for a square frame that is covered, and otherwise to the nearest.
  if (how.fit == Fit::center && rows == columns)
    return {height * rows / std::min(height, width), width * rows / std::min(height, width)};
  const auto [least, most] = std::minmax({real(height) / real(rows), real(width) / real(columns)});
  const double ratio = how.fit == Fit::border ? most : least;
  return {std::llrint(real(height) / ratio), std::llrint(real(width) / ratio)};
}

Picture fitted(Picture& picture, const Preprocessing& how) {
  const auto [height, width] = scaled_size(picture.height(), picture.width(), how);
  if (height < 1 || width < 1) fail("it is so thin that scaling leaves no pixels.");
  Color padding{};
  for (std::size_t color = 0; how.fit == Fit::border && color < 3; ++color)
    padding[color] =
        static_cast<unsigned char>(std::clamp(std::nearbyint(255 * how.mean[color]), 0.0, 255.0));
  const auto rows = taps_along(picture.height(), height, how.height, how.filter),
             columns = taps_along(picture.width(), width, how.width, how.filter);
  if (picture.height() <= 100 * picture.width() || height >= picture.height())
    return scaled(picture, rows, columns, padding);
  // Pillow shrinks a very tall image downwards first, and each pass rounds.
  picture.transpose();
  Picture result = scaled(picture, columns, rows, padding);
  result.transpose();
  return result;
}

}  // namespace

bool is_image(const std::filesystem::path& path) {
  std::string start(png_signature.size(), '\0');
  if (std::error_code ignored; is_regular_file(path, ignored))
    std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start.starts_with(jpeg_signature) || start.starts_with(png_signature);
}

void read_image(const std::filesystem::path& path, const Preprocessing& how, std::span<float> out) {
  const std::string file = tgraph::read_file(path, std::size_t{1} << 31U);
  try {
    const bool is_jpeg = file.starts_with(jpeg_signature);
    if (!is_jpeg && !file.starts_with(png_signature)) fail("it is neither a JPEG nor a PNG.");
    Remarks remarks;
    Picture whole = is_jpeg ? decode_jpeg(file, remarks) : decode_png(file, remarks);
    if (!remarks.warning.empty())
      std::cerr << "resnet: " << path.string() << " was read despite a flaw: " << remarks.warning << ".\n";
    turn_upright(whole, remarks);
    Picture picture = fitted(whole, how);
    auto to = out.begin();
    for (std::size_t color = 0; color < 3; ++color) {
      for (Index i = 0; i < how.height * how.width; ++i) {
        const unsigned char level = picture.at(i / how.width, i % how.width)[color];
        *to++ = static_cast<float>((level / 255.0 - how.mean[color]) / how.deviation[color]);
      }
    }
  } catch (const tgraph::Error& error) {
    fail("cannot read ", path.string(), ": ", error.what());
  }
}

}  // namespace resnet
