#pragma once

#include "catalog/target_reader.h"

namespace patchfeed {

// The stored voxels of a source that TargetReader::is_coarse(), under a subject's sampled box and ranked in C order.
// Each is a cell: the box of the stream's voxels to which it is the nearest. Those in the hole do not count.
class CoarseCells {
 public:
  CoarseCells(const TargetReader& targets, const Subject& subject);

  // `elements` has the values of `count` cells from rank `first`. Visits those that are not zero and have voxels that
  // count, with the number of these.
  using Visit = FunctionRef<void(const std::byte* element, const Box& cell, int64_t voxels)>;
  void for_each(int64_t first, int64_t count, const std::byte* elements, Visit visit) const;
  // Number `nth` of a cell's voxels that count, as for_each_box_around() ranks them.
  [[nodiscard]] Coords voxel(const Box& cell, int64_t nth) const;

 private:
  void for_each_in_row(const Box& row, const std::byte* elements, Visit visit) const;

  VoxelMap map_;
  Box sampled_;
  Box stored_;
  Box hole_;  // of rank 0 for none
  int64_t element_size_;
};

}  // namespace patchfeed
