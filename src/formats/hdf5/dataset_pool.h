#pragma once

#include <list>
#include <memory>

#include "formats/hdf5/library.h"

namespace patchfeed::hdf5 {

// The few datasets that stay open, since each open file costs the library most of a megabyte. There is one pool for
// each Storage; it holds its memory in the budget for as long as anything refers to it.
class DatasetPool {
 public:
  // Call this, and let the result die, outside any Session. Throws kResources.
  static std::shared_ptr<DatasetPool> of(Storage& storage);

  DatasetPool(Storage& storage, std::shared_ptr<const Budget::Share> library_share);
  ~DatasetPool();

  // For volumes that need no pool: the library stays in memory all the same.
  [[nodiscard]] const std::shared_ptr<const Budget::Share>& library_share() const { return library_share_; }

  // The dataset that `key` stands for, valid until the next call.
  hid_t dataset(Session& session, const Digest& key, FunctionRef<Id()> open);
  // Closes datasets until few enough files are open. Reading a virtual dataset opens many.
  void trim(Session& session);
  void close(Session& session, const Digest& key);

 private:
  Storage& storage_;
  const int64_t capacity_;
  const std::shared_ptr<const Budget::Share> library_share_;
  const Budget::Share share_;
  std::list<std::pair<Digest, Id>> open_;  // least recently used first
};

}  // namespace patchfeed::hdf5
