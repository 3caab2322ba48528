#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace patchfeed::slide {

// All that is taken from a slide's header. Its other properties may name the patient, and are never asked for.
struct Header {
  struct Level {
    int64_t width = 0;
    int64_t height = 0;
    double downsample = 1;
  };
  std::vector<Level> levels;
  std::array<double, 2> microns{};  // across and down; 0 if unknown
  uint32_t background = 0xffffff;
};

// A slide that is open in OpenSlide, which reads its files by itself. Thread-safe.
class OpenSlide {
 public:
  virtual ~OpenSlide() = default;

  [[nodiscard]] virtual Header header() const = 0;
  // Fills `out` with rows of premultiplied ARGB, from a corner that counts in the first level's pixels. Throws
  // ChunkFault, and from then on always does.
  virtual void read(int level, int64_t x, int64_t y, int64_t width, std::span<uint32_t> out) const = 0;
};

// Loads the library, which with its forty others would weigh on every start. Throws kData, naming the file and its
// `vendor`, if it was left out of the build or is not installed.
void require_openslide(const std::string& name, std::string_view vendor);
// After that. `name` is for messages. Throws kData.
std::unique_ptr<OpenSlide> open_slide(const std::string& path, const std::string& name);

}  // namespace patchfeed::slide
