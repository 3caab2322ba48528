#include "cache/disk_copy.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace patchfeed {
namespace {

// Other daemons go by an entry's mtime.
constexpr int64_t kTouchEveryMilliseconds = 30'000;
constexpr int64_t kKeptForAThreadMilliseconds = 5000;

}  // namespace

DiskCopy::DiskCopy(DiskCache& cache, Budget& budget, DiskCache::Recipe recipe)
    : cache_(cache), budget_(budget), recipe_(std::move(recipe)) {}

DiskCopy::~DiskCopy() {
  DiskCopies& copies = *cache_.copies_;
  const std::lock_guard lock(copies.mutex_);
  copies.bytes_ -= static_cast<double>(recipe_.size);
  for (DiskCopies::Table* table : {&copies.all_, &copies.temporaries_}) {
    const auto found = table->find(recipe_.key.low());
    if (found != table->end() && found->second.expired()) table->erase(found);
  }
  cache_.folder().note_released();
}

Extent DiskCopy::find() {
  std::unique_lock lock(mutex_);
  last_used_ = coarse_milliseconds();
  Extent extent = extent_;
  if (extent.file && (temporary_ || last_used_ < next_touch_)) return extent;
  if (building_) return extent;
  next_touch_ = last_used_ + kTouchEveryMilliseconds;
  lock.unlock();
  if (!extent.file) return cache_.open_entry(recipe_) ? adopt_entry() : Extent();
  if (utimensat(AT_FDCWD, extent.file->real_path().c_str(), nullptr, 0) == 0 || errno != ENOENT) return extent;
  // Its space no longer counts against the quota, and comes back only once the file is closed.
  forget(*extent.file);
  return {};
}

Extent DiskCopy::require(Heartbeat heartbeat) {
  if (Extent extent = find(); extent.file) return extent;
  std::unique_lock lock(mutex_);
  ++waiting_;
  bool builds = false;
  const auto leave = [&](DiskCopy* /*self*/) {
    if (!lock) lock.lock();
    --waiting_;
    if (builds) building_ = false;
    built_.notify_all();
  };
  const std::unique_ptr<DiskCopy, decltype(leave)> leaving(this, leave);
  while (!built_.wait_for(lock, std::chrono::milliseconds(100), [&] { return !building_; })) {
    lock.unlock();
    heartbeat();
    lock.lock();
  }
  if (extent_.file) return extent_;
  builds = building_ = true;
  lock.unlock();
  Extent extent;
  cache_.copies_->queue_.run(recipe_.remote_mount, budget_, recipe_.memory, heartbeat,
                             [&] { extent = build(heartbeat); });
  return extent;
}

Extent DiskCopy::build(Heartbeat heartbeat) {
  DiskCopies& copies = *cache_.copies_;
  CacheFolder& folder = cache_.folder();
  // Registered first, so that the new entry is not evicted before it is handed out.
  note_in_use();
  copies.close_temporaries([&] { return folder.has_room(recipe_.size); });
  if (cache_.open_or_build(recipe_, heartbeat)) return adopt_entry();
  Extent extent;
  try {
    extent = cache_.spill(recipe_, heartbeat);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kResources) throw;
    // The disk is smaller than the quota.
    if (copies.close_temporaries([] { return false; }) == 0) throw;
    extent = cache_.spill(recipe_, heartbeat);
  }
  extent = install(std::move(extent), true);
  const std::lock_guard lock(copies.mutex_);
  copies.temporaries_[recipe_.key.low()] = weak_from_this();
  return extent;
}

void DiskCopy::note_in_use() {
  cache_.folder().note_in_use(DiskCache::entry_name(recipe_),
                              {weak_from_this(), [this] { return close(); }, [this] { return idle(); }});
}

Extent DiskCopy::adopt_entry() {
  const std::string path = cache_.folder().path_of(DiskCache::entry_name(recipe_));
  const int64_t size = recipe_.size;
  const std::string label = fmt::format("{} (cached as {})", recipe_.source, path);
  const auto reopen = [path, size, label] {
    Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!descriptor && errno != ENOENT) {
      fail(ErrorCode::kResources, "{}: cannot open: {}; give another --cache-dir", label, errno_text());
    }
    struct stat status {};
    if (descriptor && fstat(descriptor.get(), &status) == 0 && status.st_size == size) return descriptor;
    throw Removed(ErrorCode::kData, label + ": left the cache while it was read; try again");
  };
  // An earlier file of this name may still be open, and would keep its space.
  static std::atomic<int64_t> serial = 0;
  note_in_use();
  return install({cache_.files_.adopt({label, path, size, Digest().add(path).add(++serial), reopen}), 0, size}, false);
}

Extent DiskCopy::install(Extent extent, bool temporary) {
  const std::lock_guard lock(mutex_);
  last_used_ = coarse_milliseconds();
  if (extent_.file) return extent_;
  next_touch_ = last_used_ + kTouchEveryMilliseconds;
  temporary_ = temporary;
  extent_ = std::move(extent);
  return extent_;
}

void DiskCopy::forget(const File& file) {
  Extent closed;  // outlives the lock, since closing a large file takes time
  const std::lock_guard lock(mutex_);
  if (extent_.file.get() == &file) closed = std::exchange(extent_, {});
}

bool DiskCopy::is_temporary() const {
  const std::lock_guard lock(mutex_);
  return temporary_;
}

// Under the lock.
bool DiskCopy::is_needed() const {
  return waiting_ > 0 || extent_.file.use_count() > 1 ||
         (threads_.use_count() > 1 && coarse_milliseconds() - last_used_ < kKeptForAThreadMilliseconds);
}

std::optional<int64_t> DiskCopy::idle() const {
  const std::lock_guard lock(mutex_);
  return is_needed() ? std::nullopt : std::optional(coarse_milliseconds() - last_used_);
}

bool DiskCopy::close() {
  Extent closed;  // as above
  const std::lock_guard lock(mutex_);
  if (is_needed()) return false;
  closed = std::exchange(extent_, {});
  return true;
}

std::shared_ptr<const void> DiskCopy::admit_ahead() {
  const std::lock_guard lock(mutex_);
  if (auto admitted = ahead_.lock()) return admitted;
  std::atomic<int64_t>& bytes = cache_.copies_->bytes_ahead_;
  const int64_t size = recipe_.size;
  if (size > cache_.quota() / 2 - bytes) return nullptr;
  bytes += size;
  std::shared_ptr<const void> admitted(&bytes, [size](std::atomic<int64_t>* sum) { *sum -= size; });
  ahead_ = admitted;
  return admitted;
}

void DiskCopy::keep_for_this_thread() const {
  // Two, since statistics read an image and its mask in turn. These refer to nothing that dies with the cache.
  thread_local std::array<std::shared_ptr<const void>, 2> kept;
  if (kept[0] != threads_) kept[1] = std::exchange(kept[0], threads_);
}

std::shared_ptr<DiskCopy> DiskCopies::share(DiskCache& cache, Budget& budget, DiskCache::Recipe recipe) {
  std::shared_ptr<DiskCopy> known;  // outlives the lock, since a copy's destructor takes it
  const std::lock_guard lock(mutex_);
  std::weak_ptr<DiskCopy>& slot = all_[recipe.key.low()];
  known = slot.lock();
  if (known && known->recipe_.key == recipe.key) return known;
  bytes_ += static_cast<double>(recipe.size);
  auto copy = std::make_shared<DiskCopy>(cache, budget, std::move(recipe));
  slot = copy;
  return copy;
}

double DiskCopies::bytes() const {
  const std::lock_guard lock(mutex_);
  return bytes_;
}

int64_t DiskCopies::close_temporaries(FunctionRef<bool()> enough) {
  if (enough()) return 0;
  using Candidate = std::pair<int64_t, std::shared_ptr<DiskCopy>>;
  std::vector<Candidate> candidates;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, weak] : temporaries_) {
      if (auto copy = weak.lock()) candidates.emplace_back(0, std::move(copy));
    }
  }
  for (auto& [idle, copy] : candidates) idle = copy->idle().value_or(-1);
  std::ranges::sort(candidates, std::greater(), &Candidate::first);
  int64_t closed = 0;
  for (const auto& [idle, copy] : candidates) {
    if (idle < 0 || enough()) break;
    if (!copy->close()) continue;
    ++closed;
    // It may have been built again meanwhile.
    const std::scoped_lock lock(mutex_, copy->mutex_);
    if (!copy->extent_.file || !copy->temporary_) temporaries_.erase(copy->recipe_.key.low());
  }
  return closed;
}

}  // namespace patchfeed
