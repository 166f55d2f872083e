// Decodes a PNG with libpng.
#include <png.h>
#include <common/error.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <span>

#include "picture.hpp"

namespace resnet {
namespace {

/// In the file, whose first chunk is always its header.
constexpr std::size_t color_type_at = 25;

struct PngDecoder {
  explicit PngDecoder(std::string_view file) : rest(file) {
    const auto stop = [](png_structp codec, const char* text) {
      keep(codec, text);
      png_longjmp(codec, 1);
    };
    png = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, stop, keep);
    info = png_create_info_struct(png);
    png_set_read_fn(png, &rest, [](png_structp codec, png_bytep to, std::size_t count) {
      std::string_view& from = *static_cast<std::string_view*>(png_get_io_ptr(codec));
      if (count > from.size()) png_error(codec, "it ends early");
      from.remove_prefix(from.copy(reinterpret_cast<char*>(to), count));
    });
  }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&png, &info, nullptr); }

  static void keep(png_structp codec, const char* text) {
    std::snprintf(static_cast<PngDecoder*>(png_get_error_ptr(codec))->message, sizeof message, "%s", text);
  }

  /// Whether they succeeded. An error jumps out of `calls`, so they may hold nothing that has a destructor.
  template <class Calls>
  bool attempt(const Calls& calls) {
    if (info == nullptr) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(png)) != 0) return false;
    calls();
    return true;
  }

  template <class Calls>
  void insist(const Calls& calls) {
    if (!attempt(calls)) common::fail("the PNG is damaged: ", +message, ".");
  }

  std::string_view rest;
  png_structp png = nullptr;
  png_infop info = nullptr;
  char message[200] = "";
};

/// Of the optional chunks, only transparency, text and EXIF count. Two are taken raw, because libpng would
/// drop what some programs write: an eXIf with JPEG's signature, and more alphas than the palette has
/// colours.
void choose_chunks(png_structp png, bool has_palette) {
  const auto handle = [&](const char* name, int how) {
    png_set_keep_unknown_chunks(png, how, reinterpret_cast<png_const_bytep>(name), 1);
  };
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  for (const char* name : {"tEXt", "zTXt", "iTXt"}) handle(name, PNG_HANDLE_CHUNK_AS_DEFAULT);
  handle("eXIf", PNG_HANDLE_CHUNK_ALWAYS);
  if (has_palette) handle("tRNS", PNG_HANDLE_CHUNK_ALWAYS);
}

/// The last one of that name that was taken raw.
std::string_view raw_chunk(const PngDecoder& decoder, std::string_view name) {
  png_unknown_chunkp chunks = nullptr;
  for (int i = png_get_unknown_chunks(decoder.png, decoder.info, &chunks); i-- > 0;) {
    if (name == reinterpret_cast<const char*>(chunks[i].name))
      return {reinterpret_cast<const char*>(chunks[i].data), chunks[i].size};
  }
  return {};
}

void put_over_white(unsigned char& level, unsigned char alpha) {
  level = static_cast<unsigned char>(255 - ((255 - level) * alpha + 127) / 255);
}

void put_palette_over_white(const PngDecoder& decoder) {
  const std::string_view alphas = raw_chunk(decoder, "tRNS");
  png_colorp stored = nullptr;
  int count = 0;
  if (alphas.empty() || png_get_PLTE(decoder.png, decoder.info, &stored, &count) == 0) return;
  std::array<png_color, PNG_MAX_PALETTE_LENGTH> colors{};
  std::copy_n(stored, count, colors.begin());
  for (std::size_t i = 0; i < std::min(colors.size(), alphas.size()); ++i) {
    for (png_byte* level : {&colors[i].red, &colors[i].green, &colors[i].blue})
      put_over_white(*level, static_cast<unsigned char>(alphas[i]));
  }
  png_set_PLTE(decoder.png, decoder.info, colors.data(), count);
}

/// ImageMagick's form: three lines of heading, and then hexadecimal.
std::string from_raw_profile(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string digits(text), bytes;
  std::erase(digits, '\n');
  for (std::size_t i = 0; i + 1 < digits.size(); i += 2) {
    unsigned char byte = 0;
    std::from_chars(&digits[i], &digits[i + 2], byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

void read_chunks(const PngDecoder& decoder, Remarks& remarks) {
  png_textp texts = nullptr;
  const int text_count = png_get_text(decoder.png, decoder.info, &texts, nullptr);
  for (const png_text& text : std::span(texts, static_cast<std::size_t>(text_count))) {
    const std::string_view key = text.key;
    if (key == "XML:com.adobe.xmp") remarks.xmp = text.text;
    if (key == "Raw profile type exif") remarks.exif = from_raw_profile(text.text);
  }
  if (const std::string_view exif = raw_chunk(decoder, "eXIf"); !exif.empty()) remarks.exif = exif;
}

}  // namespace

Picture decode_png(std::string_view file, Remarks& remarks) {
  PngDecoder decoder(file);
  png_struct* const png = decoder.png;
  png_info* const info = decoder.info;
  decoder.insist([&] {
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    choose_chunks(png, file.size() > color_type_at && file[color_type_at] == PNG_COLOR_TYPE_PALETTE);
    png_read_info(png, info);
  });
  Picture picture(png_get_image_height(png, info), png_get_image_width(png, info));
  decoder.insist([&] {
    png_set_crc_action(png, PNG_CRC_WARN_USE, PNG_CRC_WARN_USE);  // zlib checks the pixels too
    put_palette_over_white(decoder);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (Index i = 0; i < passes * picture.height(); ++i)
      png_read_row(png, picture.at(i % picture.height(), 0), nullptr);
  });
  // EXIF may follow the pixels, but they are whole even if the rest is not.
  decoder.attempt([&] { png_read_end(png, info); });
  read_chunks(decoder, remarks);
  remarks.warning = decoder.message;
  for (Index row = 0; row < picture.height(); ++row) {
    for (Index column = 0; column < picture.width(); ++column) {
      unsigned char* pixel = picture.at(row, column);
      for (int color = 0; color < 3; ++color) put_over_white(pixel[color], pixel[3]);
    }
  }
  return picture;
}

}  // namespace resnet
