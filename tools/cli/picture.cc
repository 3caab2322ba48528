#include "picture.h"

#include <png.h>

#include <csetjmp>

#include "base/error.h"
#include "base/unicode.h"
#include "font.h"

namespace patchfeed::cli {
namespace {

using std::string_view_literals::operator""sv;

// A text chunk's key and value, by which a later preview knows that it may replace the file.
constexpr std::string_view kMark = "Software\0patchfeed preview"sv;

std::string in_ascii(std::string_view text) {
  std::string ascii;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    ascii += code >= ' ' && code <= '~' ? static_cast<char>(code) : '?';
    text.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return ascii;
}

// libpng leaves by longjmp, so nothing in here may have a destructor.
bool encode(png_structp png, png_infop info, const Rgb* pixels, int width, int height, std::string& out) {
  if (setjmp(png_jmpbuf(png)) != 0) return false;
  const auto append = [](png_structp writer, png_bytep bytes, size_t size) {
    static_cast<std::string*>(png_get_io_ptr(writer))->append(bytes, bytes + size);
  };
  png_set_write_fn(png, &out, append, [](png_structp) {});
  png_set_IHDR(png, info, width, height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
               PNG_FILTER_TYPE_DEFAULT);
  png_write_info(png, info);
  png_write_chunk(png, reinterpret_cast<png_const_bytep>("tEXt"), reinterpret_cast<png_const_bytep>(kMark.data()),
                  kMark.size());
  for (int y = 0; y < height; ++y) png_write_row(png, pixels[int64_t{y} * width].data());
  png_write_end(png, nullptr);
  return true;
}

}  // namespace

Picture::Picture(int width, int height, Rgb background)
    : width_(width), height_(height), pixels_(int64_t{width} * height, background) {}

void Picture::set(int x, int y, Rgb color) {
  if (x >= 0 && x < width_ && y >= 0 && y < height_) pixels_[int64_t{y} * width_ + x] = color;
}

void Picture::paste(int x, int y, const Picture& other) {
  for (int row = 0; row < other.height_; ++row) {
    for (int column = 0; column < other.width_; ++column)
      set(x + column, y + row, other.pixels_[int64_t{row} * other.width_ + column]);
  }
}

void Picture::write(int x, int y, std::string_view text, Rgb color) {
  for (const char character : in_ascii(text)) {
    const int advance = advance_of(character);
    for (int row = 0; row < kGlyphHeight; ++row) {
      for (int column = 0; column < advance; ++column) {
        if (has_ink(character, column, row)) set(x + column, y + row, color);
      }
    }
    x += advance;
  }
}

int Picture::width_of(std::string_view text) {
  int width = 0;
  for (const char character : in_ascii(text)) width += advance_of(character);
  return width;
}

std::string Picture::png() const {
  std::string bytes;
  png_structp writer = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(writer);
  const bool encoded = info != nullptr && encode(writer, info, pixels_.data(), width_, height_, bytes);
  png_destroy_write_struct(&writer, &info);
  if (!encoded) fail(ErrorCode::kResources, "cannot encode a PNG of {}x{}; lower --samples or --size", width_, height_);
  return bytes;
}

bool Picture::is_own_png(std::string_view head) {
  return head.starts_with("\x89PNG") && head.substr(0, 128).find(kMark) != std::string_view::npos;
}

}  // namespace patchfeed::cli
