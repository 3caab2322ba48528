#pragma once

#include <malloc.h>

#include <array>
#include <atomic>
#include <cstdlib>

namespace patchfeed {

// Call this before a library that takes a large buffer from posix_memalign for each chunk, as Blosc does.
// Thread-safe.
//
// glibc trims a few bytes off such a buffer and, before 2.38, parks them in the thread's cache, where they cannot
// rejoin it. The freed buffer is then too short for the next request, so the heap grows by a buffer every few chunks.
// With that cache full, the trimmings are really freed. Another thread may still take one first, so now and then the
// pages of unusable buffers go back to the kernel.
inline void keep_aligned_buffers_reusable(size_t chunk_bytes) {
  constexpr size_t kBytesBetweenTrims = size_t{64} << 20;
  static std::atomic<size_t> decoded = 0;
  if (decoded.fetch_add(chunk_bytes) % kBytesBetweenTrims + chunk_bytes >= kBytesBetweenTrims) malloc_trim(0);

  constexpr size_t kCachedOfASize = 7;
  constexpr std::array<size_t, 4> kSizesOfTrimmings{24, 40, 56, 72};
  for (const size_t size : kSizesOfTrimmings) {
    // Volatile, or the compiler would drop the calls.
    std::array<void* volatile, kCachedOfASize> taken{};
    for (void* volatile& each : taken) each = std::malloc(size);
    for (void* const each : taken) std::free(each);
  }
}

}  // namespace patchfeed
