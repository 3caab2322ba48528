#include "base/box.h"

namespace patchfeed {

int64_t checked_product(const Coords& sizes, int64_t factor) {
  int64_t result = factor;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(result, size, &result) || result > kMaxCount) return -1;
  }
  return result;
}

Coords c_strides(const Coords& shape, int64_t element_size) {
  Coords strides = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = element_size;
    element_size *= shape[axis];
  }
  return strides;
}

Coords unravel(int64_t offset, const Coords& shape) {
  Coords position = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    position[axis] = offset % shape[axis];
    offset /= shape[axis];
  }
  return position;
}

void for_each_tile(const Box& box, const Coords& tile, FunctionRef<void(const Box&)> visit) {
  if (box.empty()) return;
  Box current = box;
  while (true) {
    for (int axis = 0; axis < box.rank(); ++axis) {
      current.size[axis] = std::min(tile[axis], box.end(axis) - current.start[axis]);
    }
    visit(current);
    int axis = box.rank() - 1;
    for (; axis >= 0; --axis) {
      current.start[axis] += tile[axis];
      if (current.start[axis] < box.end(axis)) break;
      current.start[axis] = box.start[axis];
    }
    if (axis < 0) return;
  }
}

Coords slab_shape(const Coords& shape, int64_t max_elements) {
  Coords slab = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    slab[axis] = std::max<int64_t>(1, std::min(shape[axis], max_elements));
    max_elements /= std::max<int64_t>(1, shape[axis]);
  }
  return slab;
}

std::string shape_text(const Coords& shape) {
  std::string text;
  for (const int64_t length : shape) text += (text.empty() ? "" : "x") + std::to_string(length);
  return text.empty() ? "scalar" : text;
}

}  // namespace patchfeed
