#pragma once

#include <span>

#include "catalog/target_reader.h"

namespace patchfeed {

// Finds the voxel at which a subject's running total passes a given value, so that a draw is exact over all voxels and
// needs no retry. A table holds the totals after every block of voxels; a search of it and a read of one block give
// the voxel. It has a column for each of the spec's classes, or else one. Voxels rank in C order, or for a coarse
// source as CoarseCells has them. Thread-safe.
class TallyIndex {
 public:
  // Builds what is not cached, in one pass. Throws kData for a negative or infinite weight.
  TallyIndex(Storage& storage, const Catalog& catalog, TargetSpec spec, int threads, Reporter& reporter);

  // Counts are exact.
  [[nodiscard]] double total(int64_t subject, size_t column) const {
    return entries_.tail<double>(subject, static_cast<int64_t>(column * sizeof(double)));
  }
  // The first voxel at which the running total of the columns together exceeds `target`, which is below their total.
  [[nodiscard]] Coords find(int64_t number, const Subject& subject, std::span<const size_t> columns, double target,
                            Reader& reader) const;

  // Of the subject's running totals, whatever the table's format.
  [[nodiscard]] Digest digest(int64_t subject) const;
  [[nodiscard]] int64_t file_bytes() const { return entries_.table().size(); }

 private:
  TargetReader targets_;
  SubjectTable entries_;
};

}  // namespace patchfeed
