// Highway compiles this file once for each instruction set, and picks one at run time.
#include "copy_ways.h"

#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "copy_ways.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace patchfeed::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using CopyRow = void (*)(std::byte* to, const std::byte* from, int64_t bytes);

HWY_INLINE void copy_plainly(std::byte* to, const std::byte* from, int64_t bytes) { std::memcpy(to, from, bytes); }

HWY_INLINE void copy_past_the_cache(std::byte* to, const std::byte* from, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  if (bytes % lanes != 0 || reinterpret_cast<uintptr_t>(to) % lanes != 0) return copy_plainly(to, from, bytes);
  for (int64_t i = 0; i < bytes; i += lanes) {
    hn::Stream(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + i)), d, reinterpret_cast<uint8_t*>(to + i));
  }
}

template <CopyRow kCopy, int64_t kRowsAhead>
std::byte* copy_patch(const Coords& size, int64_t element_size, const std::byte* corner, int64_t side, std::byte* to) {
  const int64_t planes = size[0];
  const int64_t rows = size[1];
  const int64_t row_bytes = size[2] * element_size;
  const int64_t pitch = side * element_size;
  for (int64_t z = 0; z < planes; ++z) {
    const std::byte* from = corner + z * side * pitch;
    for (int64_t y = 0; y < rows; ++y, from += pitch, to += row_bytes) {
      const bool in_plane = y + kRowsAhead < rows;
      if (kRowsAhead > 0 && (in_plane || z + 1 < planes)) {
        const std::byte* ahead = from + (kRowsAhead + (in_plane ? 0 : side - rows)) * pitch;
        for (int64_t i = 0; i < row_bytes; i += 64) __builtin_prefetch(ahead + i, 0, 2);
        __builtin_prefetch(ahead + row_bytes - 1, 0, 2);
      }
      kCopy(to, from, row_bytes);
    }
  }
  return to;
}

CopyWays ways() {
  return {copy_patch<copy_plainly, 0>, copy_patch<copy_plainly, 16>, copy_patch<copy_past_the_cache, 16>};
}

}  // namespace patchfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace patchfeed {

HWY_EXPORT(ways);

CopyWays copy_ways() { return HWY_DYNAMIC_DISPATCH(ways)(); }

}  // namespace patchfeed
#endif
