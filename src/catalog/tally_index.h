#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "catalog/subject_table.h"

namespace patchfeed {

// What a TallyIndex adds up, over the voxels of each subject's sampled box in C order.
struct TallySpec {
  enum class Kind {
    kNonZero,  // one column, which counts the voxels that are not zero
    kClasses,  // a column for each of `classes`, which counts its voxels
    kWeights,  // one column, which sums the values
  };
  static constexpr size_t kMaxClasses = 255;

  Kind kind;
  size_t source;  // with one channel, as is the mask
  std::optional<size_t> mask;
  std::vector<Label> classes;
  // If set, it gives the voxels that do not count, from a subject's sampled box. The digest is of all else it goes by.
  std::function<Box(const Box&)> hole;
  Digest hole_digest;
};

// Finds the voxel at which a subject's running total passes a given value, so that a draw is exact over all voxels and
// needs no retry. A table holds the totals after every block of voxels; a search of it and a read of one block give
// the voxel. Thread-safe.
class TallyIndex {
 public:
  // Builds what is not cached, in one pass. Throws kData for a negative or infinite weight.
  TallyIndex(Storage& storage, const Catalog& catalog, TallySpec spec, int threads, Reporter& reporter);

  // Counts are exact.
  [[nodiscard]] double total(int64_t subject, size_t column) const {
    return entries_.tail<double>(subject, static_cast<int64_t>(column * sizeof(double)));
  }
  // The first voxel at which the column's running total exceeds `target`, which is below its total.
  [[nodiscard]] Coords find(int64_t number, const Subject& subject, size_t column, double target, Reader& reader) const;

  // Of the subject's running totals, whatever the table's format.
  [[nodiscard]] Digest digest(int64_t subject) const;
  [[nodiscard]] int64_t file_bytes() const { return entries_.table().size(); }

 private:
  class Tally;

  std::shared_ptr<const Tally> tally_;
  SubjectTable entries_;
};

}  // namespace patchfeed
