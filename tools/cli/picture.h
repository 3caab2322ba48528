#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace patchfeed::cli {

using Rgb = std::array<uint8_t, 3>;

// Pixels, with y running down. What is drawn outside is dropped.
class Picture {
 public:
  static constexpr int kLineHeight = 13;

  Picture() = default;
  Picture(int width, int height, Rgb background);

  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] int height() const { return height_; }

  void set(int x, int y, Rgb color);
  void paste(int x, int y, const Picture& other);
  // One line. Characters beyond ASCII show as '?'.
  void write(int x, int y, std::string_view text, Rgb color);
  static int width_of(std::string_view text);

  // The bytes of a PNG file.
  [[nodiscard]] std::string png() const;
  // Whether a file that starts with `head` came from png().
  static bool is_own_png(std::string_view head);

 private:
  int width_ = 0;
  int height_ = 0;
  std::vector<Rgb> pixels_;
};

}  // namespace patchfeed::cli
