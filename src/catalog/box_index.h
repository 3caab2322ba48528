#pragma once

#include "catalog/lattice.h"
#include "catalog/mask_index.h"

namespace patchfeed {

// A view of an entry of a table, which finds the nth point of a list of boxes of a lattice by a search. Its size goes
// by the boxes and not by their points, so it suits a coarse mask of a large image. Thread-safe.
class BoxIndex {
 public:
  using BoxSink = FunctionRef<void(const Box&)>;

  // Writes the entry for the boxes of indices that `scan` gives. It ends in a MaskIndex::Tail.
  static void write(const Lattice& lattice, FunctionRef<void(BoxSink)> scan, Append append);

  BoxIndex(const Table& table, const ByteRange& entry) : table_(table), entry_(entry) {}

  // The point's rank in the lattice. Points count box by box, and in C order within each.
  [[nodiscard]] int64_t select(const Lattice& lattice, int64_t nth, Reader& reader) const;

 private:
  const Table& table_;
  ByteRange entry_;
};

}  // namespace patchfeed
