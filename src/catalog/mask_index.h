#pragma once

#include <vector>

#include "cache/storage.h"
#include "catalog/mask_scan.h"

namespace patchfeed {

// Finds the nth lattice point on which a mask is not zero, with two small reads of a file in the disk cache.
// Thread-safe.
class MaskIndex {
 public:
  // Builds the file unless it is cached. `mask` is prepared and has one channel.
  MaskIndex(Storage& storage, const SourceArray& mask, const Lattice& lattice, Heartbeat heartbeat);
  // For any set of ranks below `size`, whose maximal runs `scan` gives in order. `key` covers all that decides them.
  // The cache keeps `scan`, so it must own what it refers to.
  MaskIndex(Storage& storage, const Digest& key, const std::string& source, int64_t size,
            std::function<void(Heartbeat, RunSink)> scan, Heartbeat heartbeat);

  [[nodiscard]] int64_t count() const { return count_; }
  // The point's rank in the lattice.
  [[nodiscard]] int64_t select(int64_t nth, Reader& reader) const;
  // How many of the points have a lower rank. A search, so not for every sample.
  [[nodiscard]] int64_t count_below(int64_t rank) const;

  // Of the set of points, whatever the file's format.
  [[nodiscard]] const Digest& digest() const { return digest_; }
  [[nodiscard]] int64_t file_bytes() const { return file_.size; }

 private:
  [[noreturn]] void fail_damaged() const;

  Extent file_;
  int64_t count_ = 0;
  Digest digest_;
  std::vector<int64_t> tables_;
};

}  // namespace patchfeed
