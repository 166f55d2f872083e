// The pixels of an image file, as a viewer shows them.
#pragma once

#include <common/error.hpp>
#include <string>
#include <string_view>
#include <tgraph/core/dtype.hpp>
#include <tgraph/core/error.hpp>
#include <vector>

namespace resnet {

using tgraph::Index;

/// A pixel is red, green, blue and a byte that does not count. Turning or flipping moves none of them.
class Picture {
 public:
  static constexpr Index most_pixels = 178'956'970;  // Pillow's limit

  /// Row by row.
  Picture(Index height, Index width) : height_(height), width_(width), row_step_(4 * width) {
    if (height < 1 || width < 1 || height * width > most_pixels)
      common::fail("it has ", width, " x ", height, " pixels, and the limit is ", most_pixels, ".");
    bytes_.resize(static_cast<std::size_t>(4 * height * width));
  }

  [[nodiscard]] Index height() const { return height_; }
  [[nodiscard]] Index width() const { return width_; }

  unsigned char* at(Index row, Index column) {
    return bytes_.data() + (origin_ + row * row_step_ + column * column_step_);
  }

  void transpose() {
    std::swap(height_, width_);
    std::swap(row_step_, column_step_);
  }

  /// Left to right.
  void mirror() {
    origin_ += (width_ - 1) * column_step_;
    column_step_ = -column_step_;
  }

  /// Top to bottom.
  void flip() {
    origin_ += (height_ - 1) * row_step_;
    row_step_ = -row_step_;
  }

 private:
  Index height_, width_, origin_ = 0, row_step_, column_step_ = 4;
  std::vector<unsigned char> bytes_;
};

/// What a file says besides its pixels.
struct Remarks {
  std::string exif;  // from its TIFF header on
  std::string xmp;
  std::string warning;  // of a flaw that the decoder got past
};

inline constexpr std::string_view exif_signature{"Exif\0\0", 6};

/// Neither applies a colour profile or a gamma, since the network was trained without them.
Picture decode_jpeg(std::string_view file, Remarks& remarks);
/// Over white, where it is transparent.
Picture decode_png(std::string_view file, Remarks& remarks);

/// By EXIF's orientation, or else by XMP's.
void turn_upright(Picture& picture, const Remarks& remarks);

}  // namespace resnet
