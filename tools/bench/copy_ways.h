// The ways of copying a patch that copy_limit tries.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/box.h"

namespace patchfeed {

// Copies `size` elements from `corner` of a cube of `side`, row by row. Returns the end of what it wrote.
using CopyPatch = std::byte* (*)(const Coords& size, int64_t element_size, const std::byte* corner, int64_t side,
                                 std::byte* to);
using CopyWays = std::array<CopyPatch, 3>;

// With the widest instructions that this processor has. One writes past the cache, so needs hwy::FlushStream.
CopyWays copy_ways();

}  // namespace patchfeed
