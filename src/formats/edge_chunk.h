#pragma once

#include <cstddef>
#include <span>

#include "base/box.h"

namespace patchfeed {

// For formats that cut a chunk short at the array's edge. `chunk` starts with elements of shape `stored` in C order,
// and gets them at their places in shape `whole`, with zeros between.
void pad_edge_chunk(std::span<std::byte> chunk, const Coords& stored, const Coords& whole, int64_t element_size);

}  // namespace patchfeed
