#pragma once

#include "catalog/mask_scan.h"
#include "catalog/subject_table.h"

namespace patchfeed {

// A view of an entry of a table, which finds the nth of a set of ranks with two small reads: such as the nth lattice
// point on which a mask is not zero. Thread-safe.
class MaskIndex {
 public:
  static constexpr std::string_view kFormatVersion = "mask index 1";
  // The entry's end.
  struct Tail {
    int64_t count = 0;
    Digest digest;  // of the set of points, whatever the entry's format
  };

  // Writes the entry for the ranks whose maximal runs `scan` gives in order.
  static void write(FunctionRef<void(RunSink)> scan, Append append);

  MaskIndex(const Table& table, const ByteRange& entry, int64_t count) : table_(table), entry_(entry), count_(count) {}

  // The point's rank.
  [[nodiscard]] int64_t select(int64_t nth, Reader& reader) const;
  // How many of the points have a lower rank. A search, so not for every sample.
  [[nodiscard]] int64_t count_below(int64_t rank) const;

 private:
  [[nodiscard]] int64_t offset_of_bounds(int64_t page) const;

  const Table& table_;
  ByteRange entry_;
  int64_t count_;
};

}  // namespace patchfeed
