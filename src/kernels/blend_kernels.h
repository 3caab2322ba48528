#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "patchfeed/dtype.h"

// The Stitcher's inner loops. They give the same bits on every CPU.
namespace patchfeed {

// Rows of floats that lie `pitch` bytes apart.
template <typename Byte>
struct FloatRows {
  Byte* data = nullptr;
  int64_t pitch = 0;
};
using RowsIn = FloatRows<const std::byte>;
using RowsOut = FloatRows<std::byte>;

// Moves each mean its share of the way to its value, as part_way() in stitch/canvas.h does. A share of 0 keeps the
// mean, and one of 1 takes the value.
void blend_rows(RowsOut means, RowsIn values, RowsIn shares, int64_t rows, int64_t length);

// Where a value exceeds the best, it becomes the best and `number` the winner. Returns whether any value is NaN.
bool keep_highest(RowsOut best, RowsOut winners, RowsIn values, float number, int64_t rows, int64_t length);

// Copies elements of `dtype`, and returns whether any is NaN. A large copy goes past the processor's cache.
bool copy_and_find_nan(std::span<const std::byte> from, std::byte* to, DType dtype);

}  // namespace patchfeed
