#pragma once

#include <cstddef>

#include "base/box.h"

namespace patchfeed {

// Borrowed elements that sit at `box` in some larger grid. Strides are in bytes, and may be zero or negative.
template <typename Byte>
struct BasicView {
  Byte* data = nullptr;  // the element at box.start
  Box box;
  Coords strides;
  bool is_warm = false;  // the elements were just written, so prefetching them would only cost time

  [[nodiscard]] Byte* at(const Coords& position) const {
    int64_t offset = 0;
    for (int axis = 0; axis < box.rank(); ++axis) offset += (position[axis] - box.start[axis]) * strides[axis];
    return data + offset;
  }
  // `part` must lie inside `box`.
  [[nodiscard]] BasicView slice(const Box& part) const { return {at(part.start), part, strides, is_warm}; }
};

using View = BasicView<const std::byte>;
using MutableView = BasicView<std::byte>;

}  // namespace patchfeed
