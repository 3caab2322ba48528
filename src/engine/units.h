#pragma once

#include <algorithm>
#include <cstdint>

#include "base/box.h"
#include "base/text.h"

namespace patchfeed {

// How a batch is cut for the workers: into runs of rows, and a large row into parts.
struct Units {
  // Enough output that a unit's overhead vanishes, and little enough that workers end a batch together.
  static constexpr int64_t kUnitBytes = 512 * kKiB;
  // Bounds the memory of a unit's draws and reads.
  static constexpr int64_t kMaxRows = 256;

  Units(int64_t rows, int64_t bytes, int threads)
      : rows_in_each(
            std::clamp<int64_t>(2 * kUnitBytes / (bytes / rows), 1, std::min(kMaxRows, ceil_div(rows, threads)))),
        parts(std::max<int64_t>(1, std::min(ceil_div(threads, rows), bytes / rows / kUnitBytes))) {}

  int64_t rows_in_each;
  int64_t parts;
};

}  // namespace patchfeed
