#pragma once

#include <memory>
#include <vector>

#include "cache/storage.h"
#include "catalog/source.h"

namespace patchfeed {

// What a TallyIndex adds up, over the voxels of `region` in C order.
struct TallySpec {
  enum class Kind {
    kNonZero,  // one column, which counts the voxels that are not zero
    kClasses,  // a column for each of `classes`, which counts its voxels
    kWeights,  // one column, which sums the values
  };
  static constexpr size_t kMaxClasses = 255;

  Kind kind;
  SourceArray array;  // prepared, with one channel
  std::optional<SourceArray> mask;
  Box region;
  std::vector<Label> classes;
};

// Finds the voxel at which a running total passes a given value, so that a draw is exact over all voxels and needs no
// retry. A file in the disk cache holds the totals after every block of voxels; a search of it and a read of one block
// give the voxel. Thread-safe.
class TallyIndex {
 public:
  // Builds the file, in one pass, unless it is cached. Throws kData for a negative or infinite weight.
  TallyIndex(Storage& storage, TallySpec given, Heartbeat heartbeat);

  // Counts are exact.
  [[nodiscard]] double total(size_t column) const { return totals_[column]; }
  // The first voxel at which the column's running total exceeds `target`, which is below its total.
  [[nodiscard]] Coords find(size_t column, double target, Reader& reader) const;

  // Of the running totals, whatever the file's format.
  [[nodiscard]] const Digest& digest() const { return digest_; }
  [[nodiscard]] int64_t file_bytes() const { return file_.size; }

 private:
  class Tally;
  [[noreturn]] void fail_damaged() const;

  std::shared_ptr<const Tally> tally_;
  Extent file_;
  std::vector<double> totals_;
  Digest digest_;
};

}  // namespace patchfeed
