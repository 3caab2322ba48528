#include "cache/orphan_sweeper.h"

#include <algorithm>
#include <chrono>

#include "base/error.h"

namespace patchfeed {
namespace {

// The next sweep waits for this many times as long as the last one took.
constexpr int64_t kPause = 100;
constexpr int64_t kLeastPauseMilliseconds = 250;

struct OutOfTime {};

}  // namespace

OrphanSweeper::~OrphanSweeper() {
  deadline_ = coarse_milliseconds() + 1000;
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return !running_; });
}

void OrphanSweeper::start(uint64_t remote_mount) {
  const std::lock_guard lock(mutex_);
  if (running_ || coarse_milliseconds() < next_sweep_) return;
  files_.threads().post(Digest().add("orphans").low(), 0, [this, remote_mount] { sweep(remote_mount); });
  running_ = true;
}

void OrphanSweeper::sweep(uint64_t remote_mount) {
  const int64_t began = coarse_milliseconds();
  int64_t pause = kLeastPauseMilliseconds;
  try {
    folder_.for_each([&](const CacheFolder::Item& item) {
      if (coarse_milliseconds() > deadline_) throw OutOfTime();
      if (!folder_.is_in_use(item.name) && is_orphan(item, remote_mount)) (void)folder_.remove(item);
    });
    pause = std::max(pause, kPause * (coarse_milliseconds() - began));
  } catch (...) {
    pause = kLeastPauseMilliseconds;  // the next sweep finds what this one has left
  }
  const std::lock_guard lock(mutex_);
  next_sweep_ = coarse_milliseconds() + pause;
  running_ = false;
  ended_.notify_all();
}

bool OrphanSweeper::is_orphan(const CacheFolder::Item& item, uint64_t remote_mount) const {
  using std::chrono::nanoseconds;
  const std::optional<CacheFolder::Origin> origin = folder_.origin_of(item);
  if (!origin || (origin->remote_mount != 0 && origin->remote_mount != remote_mount)) return false;
  const nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  // Another host that shares the folder may have other files at the same paths.
  if (!origin->is_this_host && now - nanoseconds(item.last_used) < std::chrono::hours(1)) return false;
  try {
    const FileTable::Entry source = files_.look_at(origin->path);
    if (source.is_absent() || source.is_folder()) return source.is_absent();
    // Not by mtime, which `cp -p` and rsync set back.
    const int64_t changed = files_.first_changed(source);
    return changed > item.last_used && nanoseconds(changed) <= now;
  } catch (const Error&) {
    return false;  // it lies outside the roots, say, so it is another daemon's
  }
}

}  // namespace patchfeed
