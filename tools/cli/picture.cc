#include "picture.h"

#include <png.h>
#include <stb_easy_font.h>

#include <csetjmp>

#include "base/error.h"
#include "base/unicode.h"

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
  // The font gives each stroke as a rectangle's four corners.
  struct Corner {
    float x, y, z;
    uint32_t color;
  };
  constexpr size_t kMostStrokes = 32;
  std::string ascii = in_ascii(text);
  std::vector<std::array<Corner, 4>> strokes(kMostStrokes * ascii.size());
  strokes.resize(stb_easy_font_print(static_cast<float>(x), static_cast<float>(y), ascii.data(), nullptr,
                                     strokes.data(), static_cast<int>(strokes.size() * sizeof strokes[0])));
  for (const auto& corners : strokes) {
    for (auto row = static_cast<int>(corners[0].y); row < static_cast<int>(corners[2].y); ++row) {
      for (auto column = static_cast<int>(corners[0].x); column < static_cast<int>(corners[2].x); ++column)
        set(column, row, color);
    }
  }
}

int Picture::width_of(std::string_view text) { return stb_easy_font_width(in_ascii(text).data()); }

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
