#include "formats/hdf5/dataset_pool.h"

#include <malloc.h>

#include <algorithm>
#include <map>

namespace patchfeed::hdf5 {
namespace {

// The library's code and tables, and the files that are open for a moment while a volume opens.
constexpr int64_t kLibraryBytes = 5 * kMiB;

int64_t extra_of(int64_t bytes) { return std::max<int64_t>(0, bytes - DatasetPool::kBytesForAFile / 4); }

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

void DatasetPool::admit(int64_t bytes, const std::string& name) {
  const int64_t extra = extra_of(bytes);
  if (extra == 0) return;
  const std::lock_guard lock(admitting_);
  const auto keep = [&](Budget::Share share) {
    extra_room_ += share.bytes();
    extra_shares_.push_back(std::move(share));
  };
  if (extra > extra_room_) keep(storage_.budget.reserve(extra - extra_room_, name + ": keeping its header open"));
  // Room for several at once only saves time.
  extra_wanted_ = std::min(extra_wanted_ + extra, storage_.budget.total() / 4);
  if (extra_wanted_ <= extra_room_) return;
  if (auto share = storage_.budget.try_reserve(extra_wanted_ - extra_room_)) keep(std::move(*share));
}

hid_t DatasetPool::dataset(Session& /*session*/, const Digest& key, int64_t bytes, FunctionRef<Id()> open) {
  const auto found = std::ranges::find(open_, key, &Open::key);
  if (found != open_.end()) {
    open_.splice(open_.end(), open_, found);
    return open_.back().id.get();
  }
  int64_t extra = extra_of(bytes);
  for (const Open& other : open_) extra += other.extra_bytes;
  for (; !open_.empty() && (std::ssize(open_) >= capacity_ || extra > extra_room_); open_.pop_front()) {
    extra -= open_.front().extra_bytes;
  }
  // What was closed may lie freed in another thread's arena.
  if (extra_of(bytes) > kLibraryBytes) malloc_trim(0);
  return open_.emplace_back(Open{key, extra_of(bytes), open()}).id.get();
}

void DatasetPool::trim(Session& /*session*/) {
  while (!open_.empty() && Session::open_file_count() > capacity_) open_.pop_front();
}

void DatasetPool::close(Session& /*session*/, const Digest& key) {
  open_.remove_if([&](const auto& entry) { return entry.key == key; });
}

}  // namespace patchfeed::hdf5
