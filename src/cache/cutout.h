#pragma once

#include <cstdint>

#include "cache/block_key.h"

namespace patchfeed {

// A box within a decoded chunk. A patch uses a small part of most chunks that it touches, so a crowded cache keeps the
// cutouts that it knows will be read, in place of the chunk.
struct Cutout {
  uint32_t first = 0;  // the offsets in the chunk of its first and last element
  uint32_t last = 0;
  uint32_t bytes = 0;  // 0 for all of a block that cannot be cut
  bool operator==(const Cutout&) const = default;
};

struct CutoutRead {
  BlockKey chunk;
  Cutout cutout;
  bool is_firm = false;  // its fetching has been planned, so it counts on what the cache has or is getting
};

}  // namespace patchfeed
