#pragma once

#include <array>
#include <cstdint>

// What goes over the sockets to patchfeed-slide, the helper program that runs OpenSlide. It has one slide open at a
// time. On each socket it answers a Request and its bytes with a Reply and its bytes.
namespace patchfeed::slide {

// Raise it when anything here changes.
inline constexpr int64_t kProtocol = 1;
// So many reads of a slide go on at once.
inline constexpr int kSockets = 8;
inline constexpr int kMaxLevels = 64;
inline constexpr int64_t kMaxTextBytes = 4096;

// All that is taken from a slide's header. Its other properties may name the patient, and are never asked for.
struct Header {
  struct Level {
    int64_t width = 0;
    int64_t height = 0;
    double downsample = 1;
  };
  std::array<Level, kMaxLevels> levels{};
  uint32_t level_count = 0;
  uint32_t background = 0xffffff;
  std::array<double, 2> microns{};  // across and down; 0 if unknown
};

// With a path, it opens that slide in place of the last, while no other request is under way, and the answer is a
// Header. Without, the answer is rows of premultiplied ARGB.
struct Request {
  int64_t path_size = 0;
  int64_t memory = 0;  // that the open slide is expected to take
  int64_t level = 0;
  int64_t x = 0;  // these two count in the first level's pixels
  int64_t y = 0;
  int64_t width = 0;
  int64_t height = 0;
};

struct Reply {
  int64_t has_failed = 0;  // and the bytes say why
  int64_t size = 0;
  double cpu_seconds = 0;
};

}  // namespace patchfeed::slide
