#include "formats/hdf5/dataset_pool.h"

#include <algorithm>
#include <map>

namespace patchfeed::hdf5 {
namespace {

// The library's code and tables, and the files that are open for a moment while a volume opens.
constexpr int64_t kLibraryBytes = 5 * kMiB;
constexpr int64_t kBytesForAFile = kMiB;

}  // namespace

std::shared_ptr<DatasetPool> DatasetPool::of(Storage& storage) {
  struct Known {
    std::weak_ptr<const Budget::Share> library_share;
    std::weak_ptr<DatasetPool> pool;
  };
  static std::mutex mutex;
  static std::map<const Storage*, Known> by_storage;
  const std::lock_guard lock(mutex);
  std::erase_if(by_storage, [](const auto& entry) { return entry.second.library_share.expired(); });
  Known& known = by_storage[&storage];
  if (auto pool = known.pool.lock()) return pool;
  auto share = known.library_share.lock();
  if (!share) share = std::make_shared<const Budget::Share>(storage.budget.reserve(kLibraryBytes, "the HDF5 library"));
  auto pool = std::make_shared<DatasetPool>(storage, share);
  known = {share, pool};
  return pool;
}

DatasetPool::DatasetPool(Storage& storage, std::shared_ptr<const Budget::Share> library_share)
    : storage_(storage),
      capacity_(std::clamp<int64_t>(storage.budget.total() / (64 * kMiB), 2, 32)),
      library_share_(std::move(library_share)),
      share_(storage.budget.reserve(capacity_ * kBytesForAFile, "open HDF5 files")) {}

DatasetPool::~DatasetPool() {
  const Session session(storage_, "");
  open_.clear();
}

hid_t DatasetPool::dataset(Session& /*session*/, const Digest& key, FunctionRef<Id()> open) {
  const auto found = std::ranges::find(open_, key, &std::pair<Digest, Id>::first);
  if (found == open_.end()) {
    if (std::ssize(open_) >= capacity_) open_.pop_front();
    open_.emplace_back(key, open());
  } else {
    open_.splice(open_.end(), open_, found);
  }
  return open_.back().second.get();
}

void DatasetPool::trim(Session& /*session*/) {
  while (!open_.empty() && Session::open_file_count() > capacity_) open_.pop_front();
}

void DatasetPool::close(Session& /*session*/, const Digest& key) {
  open_.remove_if([&](const auto& entry) { return entry.first == key; });
}

}  // namespace patchfeed::hdf5
