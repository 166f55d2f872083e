// Decodes, scales, crops and normalizes an image.
#include "image.hpp"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <cmath>
#include <common/files.hpp>
#include <memory>
#include <numeric>
#include <tgraph/core/error.hpp>
#include <vector>

namespace resnet {
namespace {

using tgraph::detail::fail;

/// Red, green, blue and a fourth byte that does not count, row by row.
struct Image {
  static constexpr Index most_pixels = Index{1} << 27;

  Image(Index rows, Index columns) : height(rows), width(columns) {
    if (rows < 1 || columns < 1 || rows * columns > most_pixels)
      fail("it has ", columns, " x ", rows, " pixels, and the limit is ", most_pixels, ".");
    bytes.resize(static_cast<std::size_t>(4 * rows * columns));
  }

  Index height, width;
  std::vector<unsigned char> bytes;
};

Image decode_jpeg(const std::string& file) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0) fail("the JPEG is damaged or unsupported: ", tjGetErrorStr2(decoder.get()), ".");
  };
  const auto* const data = reinterpret_cast<const unsigned char*>(file.data());
  int width = 0, height = 0, sampling = 0, colors = 0;
  check(tjDecompressHeader3(decoder.get(), data, file.size(), &width, &height, &sampling, &colors));
  Image image(height, width);
  check(tjDecompress2(decoder.get(), data, file.size(), image.bytes.data(), width, 0, height, TJPF_RGBX,
                      TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS));
  return image;
}

Image decode_png(const std::string& file) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_imagep)> owner(&png, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) fail("the PNG is damaged: ", std::string(png.message), ".");
  };
  check(png_image_begin_read_from_memory(&png, file.data(), file.size()));
  Image image(png.height, png.width);
  png.format = PNG_FORMAT_RGBA;
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  check(png_image_finish_read(&png, nullptr, image.bytes.data(), 0, nullptr));
  return image;
}

/// The source pixels of one scaled pixel, along one side.
struct Taps {
  Index first;
  std::vector<double> weights;
};

/// For the middle `how.size` pixels. The filter widens as the image shrinks, so that it does not alias.
std::vector<Taps> taps_along(Index from, Index to, const Preprocessing& how) {
  const auto filter = [&](double x) {
    if (!how.is_bicubic) return std::max(0.0, 1 - x);
    return x < 1   ? (1.5 * x - 2.5) * x * x + 1
           : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2
                   : 0;  // Catmull-Rom
  };
  const double scale = static_cast<double>(from) / static_cast<double>(to), stretch = std::max(scale, 1.0);
  const double skipped = std::nearbyint(static_cast<double>(to - how.size) / 2);
  std::vector<Taps> all;
  for (Index i = 0; i < how.size; ++i) {
    const double center = (skipped + static_cast<double>(i) + 0.5) * scale;
    Taps& taps = all.emplace_back(Taps{std::max<Index>(0, std::lround(center - 2 * stretch)), {}});
    for (Index at = taps.first; at < std::min<Index>(from, std::lround(center + 2 * stretch)); ++at)
      taps.weights.push_back(filter(std::abs(static_cast<double>(at) + 0.5 - center) / stretch));
    const double total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
    for (double& weight : taps.weights) weight /= total;
  }
  return all;
}

/// Scales the rows and transposes, so that two calls scale both sides. Each rounds to bytes, as Pillow does.
Image scaled_across(const Image& image, const std::vector<Taps>& columns) {
  Image turned(std::ssize(columns), image.height);
  auto to = turned.bytes.begin();
  for (const Taps& taps : columns) {
    for (Index i = 0; i < 4 * image.height; ++i) {
      const unsigned char* from = image.bytes.data() + 4 * (i / 4 * image.width + taps.first) + i % 4;
      double sum = 0.5;
      for (std::size_t k = 0; k < taps.weights.size(); ++k) sum += taps.weights[k] * from[4 * k];
      *to++ = static_cast<unsigned char>(std::clamp(sum, 0.0, 255.0));
    }
  }
  return turned;
}

Image square_of(const Image& image, const Preprocessing& how) {
  const auto side = static_cast<Index>(static_cast<double>(how.size) / how.crop);
  const auto taps = [&](Index from) {
    return taps_along(from, from * side / std::min(image.height, image.width), how);
  };
  return scaled_across(scaled_across(image, taps(image.width)), taps(image.height));
}

}  // namespace

void read_image(const std::filesystem::path& path, const Preprocessing& how, std::span<float> out) {
  const std::string file = common::read_file(path);
  try {
    const bool is_jpeg = file.starts_with("\xFF\xD8");
    if (!is_jpeg && !file.starts_with("\x89PNG")) fail("it is neither a JPEG nor a PNG.");
    const Image square = square_of(is_jpeg ? decode_jpeg(file) : decode_png(file), how);
    const std::size_t area = out.size() / 3;
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::size_t color = i / area;
      out[i] = static_cast<float>((square.bytes[4 * (i % area) + color] / 255.0 - how.mean[color]) /
                                  how.deviation[color]);
    }
  } catch (const tgraph::Error& error) {
    fail("cannot read ", path.string(), ": ", error.what());
  }
}

}  // namespace resnet
