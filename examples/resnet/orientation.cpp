// Turns a picture the way that its camera was held, which libexif reads.
#include <libexif/exif-data.h>

#include <memory>
#include <optional>

#include "picture.hpp"

namespace resnet {
namespace {

std::optional<int> exif_orientation(std::string_view tiff) {
  while (tiff.starts_with(exif_signature)) tiff.remove_prefix(exif_signature.size());
  const std::string block = std::string(exif_signature).append(tiff);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()),
                              static_cast<unsigned>(block.size())),
      exif_data_unref);
  if (!exif) throw std::bad_alloc();
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return std::nullopt;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

/// It is an attribute or an element.
std::optional<int> xmp_orientation(const std::string& xmp) {
  for (const std::string_view lead : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    if (const std::size_t at = xmp.find(lead); at != std::string::npos) return xmp[at + lead.size()] - '0';
  }
  return std::nullopt;
}

}  // namespace

void turn_upright(Picture& picture, const Remarks& remarks) {
  const int code = exif_orientation(remarks.exif).value_or(xmp_orientation(remarks.xmp).value_or(1));
  if (code >= 5 && code <= 8) picture.transpose();
  if (code == 2 || code == 3 || code == 6 || code == 7) picture.mirror();
  if (code == 3 || code == 4 || code == 7 || code == 8) picture.flip();
}

}  // namespace resnet
