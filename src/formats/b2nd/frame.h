#pragma once

#include <string>
#include <vector>

#include "formats/format.h"

namespace patchfeed::b2nd {

// What the header and the index of a contiguous frame say.
struct Frame {
  Coords shape;
  Coords chunk;
  Coords block;
  Encoding encoding;
  std::string codec;
  // Chunks lie between these two offsets.
  int64_t chunks_start = 0;
  int64_t chunks_end = 0;
  // Of each chunk in C order, from chunks_start. A negative one has a Chunk::Special in its highest byte.
  std::vector<int64_t> offsets;

  // A chunk is stored as whole blocks, so it may be padded.
  [[nodiscard]] Coords blocks_in_chunk() const;
  [[nodiscard]] int64_t block_bytes() const { return block.product() * size_of(encoding.dtype); }
};

bool is_frame(const Probe& probe);
// Throws kData.
Frame read_frame(const Probe& probe);

}  // namespace patchfeed::b2nd
