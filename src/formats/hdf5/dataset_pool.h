#pragma once

#include <list>
#include <memory>

#include "formats/hdf5/library.h"

namespace patchfeed::hdf5 {

// The few datasets that stay open, since each open file costs the library most of a megabyte. There is one pool for
// each Storage; it holds its memory in the budget for as long as anything refers to it.
class DatasetPool {
 public:
  static constexpr int64_t kBytesForAFile = kMiB;

  // Call this, and let the result die, outside any Session. Throws kResources.
  static std::shared_ptr<DatasetPool> of(Storage& storage);

  DatasetPool(Storage& storage, std::shared_ptr<const Budget::Share> library_share);
  ~DatasetPool();

  // For volumes that need no pool: the library stays in memory all the same.
  [[nodiscard]] const std::shared_ptr<const Budget::Share>& library_share() const { return library_share_; }

  // Makes room for a dataset that takes `bytes` while it is open. Call it outside any Session. Throws kResources.
  void admit(int64_t bytes, const std::string& name);

  // The dataset that `key` stands for, valid until the next call. `bytes` have been admitted.
  hid_t dataset(Session& session, const Digest& key, int64_t bytes, FunctionRef<Id()> open);
  // Closes datasets until few enough files are open. Reading a virtual dataset opens many.
  void trim(Session& session);
  void close(Session& session, const Digest& key);

 private:
  struct Open {
    Digest key;
    int64_t extra_bytes = 0;
    Id id;
  };

  Storage& storage_;
  const int64_t capacity_;
  const std::shared_ptr<const Budget::Share> library_share_;
  const Budget::Share share_;
  std::list<Open> open_;  // least recently used first

  // For datasets with large headers, beyond what each file is allowed anyway.
  std::mutex admitting_;
  int64_t extra_wanted_ = 0;
  std::vector<Budget::Share> extra_shares_;
  std::atomic<int64_t> extra_room_ = 0;
};

}  // namespace patchfeed::hdf5
