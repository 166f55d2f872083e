// Decodes a JPEG with libjpeg-turbo.
#include <algorithm>
#include <common/error.hpp>
#include <csetjmp>
#include <cstdio>

#include "picture.hpp"
// These need <cstdio>, and this order.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

namespace resnet {
namespace {

/// Each scan is a pass over the image, and a small file can have thousands.
constexpr int most_scans = 500;

struct JpegDecoder : jpeg_decompress_struct {
  JpegDecoder() : jpeg_decompress_struct{} {
    err = jpeg_std_error(&errors);
    errors.error_exit = [](j_common_ptr codec) {
      codec->err->format_message(codec, of(codec).message);
      std::longjmp(of(codec).way_out, 1);
    };
    errors.emit_message = [](j_common_ptr codec, int level) {
      if (level >= 0) return;  // a trace
      if (codec->err->msg_code == JWRN_JPEG_EOF) codec->err->error_exit(codec);
      codec->err->format_message(codec, of(codec).message);
    };
    monitor.progress_monitor = [](j_common_ptr codec) {
      if (of(codec).input_scan_number <= most_scans) return;
      std::snprintf(of(codec).message, JMSG_LENGTH_MAX, "it has more than %d scans", most_scans);
      std::longjmp(of(codec).way_out, 1);
    };
    client_data = this;
    attempt([&] { jpeg_create_decompress(this); });
    progress = &monitor;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(this); }

  static JpegDecoder& of(j_common_ptr codec) { return *static_cast<JpegDecoder*>(codec->client_data); }

  /// An error jumps out of `calls`, so they may hold nothing that has a destructor.
  template <class Calls>
  void attempt(const Calls& calls) {
    if (setjmp(way_out) != 0) common::fail("the JPEG is damaged or unsupported: ", +message, ".");
    calls();
  }

  jpeg_error_mgr errors{};
  jpeg_progress_mgr monitor{};
  std::jmp_buf way_out{};
  char message[JMSG_LENGTH_MAX] = "";
};

void read_markers(jpeg_saved_marker_ptr marker, Remarks& remarks) {
  constexpr std::string_view xmp_signature = "http://ns.adobe.com/xap/1.0/";
  for (; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(exif_signature)) remarks.exif += data.substr(exif_signature.size());
    if (data.starts_with(xmp_signature)) remarks.xmp = data;
  }
}

/// From gray, RGB or CMYK. Adobe's inks are stored inverted, so each is the light that it lets through.
void to_rgb(const unsigned char* from, int channels, unsigned char* to) {
  for (int color = 0; color < 3; ++color) {
    const int level = from[channels == 1 ? 0 : color];
    to[color] = static_cast<unsigned char>(channels == 4 ? (level * from[3] + 127) / 255 : level);
  }
}

}  // namespace

Picture decode_jpeg(std::string_view file, Remarks& remarks) {
  JpegDecoder jpeg;
  jpeg.attempt([&] {
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg, TRUE);
  });
  const int channels = jpeg.num_components;
  if (channels == 2 || channels > 4) common::fail("the JPEG has ", channels, " channels.");
  read_markers(jpeg.marker_list, remarks);
  Picture picture(jpeg.image_height, jpeg.image_width);
  std::vector<unsigned char> line(static_cast<std::size_t>(channels * picture.width()));
  jpeg.attempt([&] {
    jpeg_start_decompress(&jpeg);
    for (Index row = 0; row < picture.height(); ++row) {
      unsigned char* samples = line.data();
      jpeg_read_scanlines(&jpeg, &samples, 1);
      for (Index column = 0; column < picture.width(); ++column)
        to_rgb(samples + channels * column, channels, picture.at(row, column));
    }
  });
  remarks.warning = jpeg.message;
  return picture;
}

}  // namespace resnet
