#include "kernels/placement.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "support/arrays.h"

namespace patchfeed::test {
namespace {

int64_t between(int64_t low, int64_t high) { return *rc::gen::resize(100, rc::gen::inRange(low, high + 1)); }

// Any window, even one far outside, from a volume that arrives in tiles.
RC_GTEST_PROP(Placement, PadsLikeNumpy, ()) {
  const int64_t choice = between(0, 2);
  const Pad pad = std::array{Pad::kConstant, Pad::kEdge, Pad::kReflect}.at(choice);
  const char* mode = std::array{"constant", "edge", "reflect"}.at(choice);
  Coords shape;
  Coords tile;
  Box window;
  for (int64_t axes = between(1, 3); axes > 0; --axes) {
    shape.push_back(between(1, 6));
    tile.push_back(between(1, 6));
    window.start.push_back(between(-12, 8));
    window.size.push_back(between(1, 16));
  }
  const Array volume = Array::counting({shape.begin(), shape.end()}, DType::kUInt8, 251);
  const std::string raw = volume.raw();
  const View whole{reinterpret_cast<const std::byte*>(raw.data()), Box::whole(shape), c_strides(shape, 1)};

  std::vector<int16_t> result(window.size.product(), 999);
  const Placement placement({reinterpret_cast<std::byte*>(result.data()), window, c_strides(window.size, 2)}, shape,
                            pad);
  const Converter converter({DType::kUInt8}, DType::kInt16, false);
  placement.fill_outside(DType::kInt16, -5);
  for_each_tile(placement.needed(), tile,
                [&](const Box& box) { RC_ASSERT(placement.place(whole.slice(box), converter)); });

  std::vector<int16_t> expected;
  for (Index index : all_indices({window.size.begin(), window.size.end()})) {
    for (int axis = 0; axis < shape.rank(); ++axis)
      index[axis] = padded_index(window.start[axis] + index[axis], shape[axis], mode);
    expected.push_back(std::ranges::count(index, -1) > 0 ? int16_t{-5} : static_cast<int16_t>(volume.at(index)));
  }
  RC_ASSERT(result == expected);
}

}  // namespace
}  // namespace patchfeed::test
