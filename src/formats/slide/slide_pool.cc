#include "formats/slide/slide_pool.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace patchfeed::slide {
namespace {

constexpr int64_t kLibraryBytes = 12 * kMiB;

}  // namespace

std::shared_ptr<SlidePool> SlidePool::of(Budget& budget) {
  static std::mutex mutex;
  static std::map<const Budget*, std::weak_ptr<SlidePool>> pools;
  const std::lock_guard lock(mutex);
  std::erase_if(pools, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<SlidePool> pool = pools[&budget].lock();
  if (!pool) pools[&budget] = pool = std::make_shared<SlidePool>(budget);
  return pool;
}

void SlidePool::admit(int64_t bytes, const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (bytes <= room_) return;
  shares_.push_back(budget_.reserve(bytes - room_ + (shares_.empty() ? kLibraryBytes : 0), name + ": OpenSlide"));
  room_ = bytes;
}

void SlidePool::use(const Digest& version, int64_t bytes, const std::string& name, FunctionRef<void(OpenSlide&)> open,
                    FunctionRef<void(const OpenSlide&)> work) {
  const auto entry = take(version, bytes);
  try {
    std::unique_lock lock(entry->opening);
    if (!entry->slide || entry->slide->is_inherited()) {
      entry->is_open = false;
      entry->slide = std::make_unique<OpenSlide>(name);
    }
    if (!entry->is_open) open(*entry->slide);
    entry->is_open = true;
    lock.unlock();
    work(*entry->slide);
  } catch (...) {
    give_back(entry, true);
    throw;
  }
  give_back(entry, false);
}

SlidePool::Place SlidePool::take(const Digest& version, int64_t bytes) {
  std::unique_lock lock(mutex_);
  Place entry;
  std::unique_ptr<OpenSlide> spare;
  freed_.wait(lock, [&] {
    entry = std::ranges::find_if(entries_, [&](const Entry& one) { return one.version == version && !one.has_failed; });
    return entry != entries_.end() || make_room(bytes, spare);
  });
  if (entry == entries_.end()) {
    entry = entries_.emplace(entries_.end());
    entry->version = version;
    entry->bytes = bytes;
    entry->slide = std::move(spare);
    taken_ += bytes;
  }
  entries_.splice(entries_.end(), entries_, entry);
  ++entry->users;
  return entry;
}

void SlidePool::give_back(Place entry, bool has_failed) {
  const std::lock_guard lock(mutex_);
  entry->has_failed |= has_failed;
  if (--entry->users > 0) return;
  if (entry->has_failed) {
    taken_ -= entry->bytes;
    entries_.erase(entry);
  }
  freed_.notify_all();
}

bool SlidePool::make_room(int64_t bytes, std::unique_ptr<OpenSlide>& spare) {
  while (taken_ + bytes > room_) {
    const int64_t more = taken_ + bytes - room_;
    if (auto share = room_ + more <= budget_.total() / 4 ? budget_.try_reserve(more) : std::nullopt) {
      shares_.push_back(std::move(*share));
      room_ += more;
      break;
    }
    const auto idle = std::ranges::find(entries_, 0, &Entry::users);
    if (idle == entries_.end()) return false;
    taken_ -= idle->bytes;
    spare = std::move(idle->slide);
    entries_.erase(idle);
  }
  return true;
}

}  // namespace patchfeed::slide
