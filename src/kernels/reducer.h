#pragma once

#include "kernels/resampler.h"

namespace patchfeed {

// Shows a volume as cells of several stored voxels each, for a field that would otherwise skip voxels. A cell is made
// when a Resampler loads it, a bounded number of stored voxels at a time. Immutable.
class Reducer {
 public:
  // `widths` has the stored voxels in a cell on each axis, 1 where it is left as it is. Where the outputs run along an
  // axis and lie that far apart, each gets a cell of its own. `capacity` is the most stored voxels that are loaded at
  // once.
  Reducer(const Footprint& stored, const Point& widths, int64_t capacity);

  // The same outputs, with the cells for stored voxels.
  [[nodiscard]] const Footprint& footprint() const { return cells_; }
  [[nodiscard]] Box stored_box(const Box& cells) const;

  // These fill a dense view of cells, and weigh each voxel by its overlap with the cell. `buffer` has `capacity`
  // elements. The mean of the floats other than NaN; NaN if there are none.
  void average(const MutableView& cells, std::byte* buffer, Resampler::Load load) const;
  // The element with the most weight; of equals, the highest bits.
  void vote(const MutableView& cells, int64_t element_size, std::byte* buffer, Resampler::Load load) const;

 private:
  class Chunk;

  // Of the cell's lower side, where stored voxel i spans [i, i + 1). It stops at the readable ones.
  [[nodiscard]] double edge(int axis, int64_t cell) const;
  void for_each_chunk(const Box& cells, FunctionRef<void(const Box&)> visit) const;

  Footprint cells_;
  Box readable_;
  Point first_edge_{};
  Point widths_;
  int64_t capacity_;
};

}  // namespace patchfeed
