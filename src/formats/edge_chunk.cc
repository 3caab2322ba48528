#include "formats/edge_chunk.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace patchfeed {

void pad_edge_chunk(std::span<std::byte> chunk, const Coords& stored, const Coords& whole, int64_t element_size) {
  if (stored == whole) return;
  const int64_t length = stored[stored.rank() - 1];
  const int64_t row_bytes = length * element_size;
  const Coords strides = c_strides(whole, element_size);
  // From the last row, so that none is overwritten before it has moved.
  std::byte* done = chunk.data() + chunk.size();
  for (int64_t row = stored.product() / length - 1; row >= 0; --row) {
    const Coords position = unravel(row * length, stored);
    std::byte* place = chunk.data();
    for (int axis = 0; axis < whole.rank(); ++axis) place += position[axis] * strides[axis];
    std::memmove(place, chunk.data() + row * row_bytes, row_bytes);
    std::fill(place + row_bytes, std::exchange(done, place), std::byte{0});
  }
}

}  // namespace patchfeed
