#include "cache/cache_folder.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>

#include "base/text.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kScanEveryMilliseconds = 5000;
// Chunks unused for this long go even if a stream has them open, so that the cache follows a moving window.
constexpr int64_t kIdleSeconds = 60;
constexpr int64_t kNanoseconds = 1'000'000'000;
constexpr const char* kLabelAttribute = "user.patchfeed.source";

// An entry is a digest and a kind. A partial file is what a kill leaves where unnamed files are not supported.
bool is_ours(std::string_view name) {
  constexpr size_t kDigestLength = 32;
  const bool entry = name.find_first_not_of("0123456789abcdef") == kDigestLength && name[kDigestLength] == '.';
  return entry || (name.starts_with(".patchfeed-") && name.ends_with(".partial"));
}

// What may still be written before the disk gets tight for others.
int64_t spare_disk_space(const std::string& folder) {
  struct statvfs disk {};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return int64_t{1} << 60;
  const auto left_for_others = std::min(kGiB, static_cast<int64_t>(disk.f_blocks * disk.f_frsize / 20));
  return std::max<int64_t>(0, static_cast<int64_t>(disk.f_bavail * disk.f_frsize) - left_for_others);
}

}  // namespace

std::string temporary_folder() {
  const std::string folder = environment("TMPDIR");
  return folder.empty() ? "/tmp" : folder;
}

bool make_private_folder(const std::string& folder) {
  std::error_code ignored;
  fs::create_directories(fs::path(folder).parent_path(), ignored);
  return mkdir(folder.c_str(), 0700) == 0 || errno == EEXIST;
}

CacheFolder::Claim CacheFolder::claim(int64_t bytes, Need need) {
  if (bytes > quota_) return nullptr;
  const std::lock_guard lock(mutex_);
  // Scanning costs a stat for each entry, so one eviction makes room for many, and a vain one is not soon repeated.
  // It is also how we learn what other daemons wrote.
  const bool hopeless = scanned_in_vain_for_ == need || scanned_in_vain_for_ == Need::kRequired;
  if (coarse_milliseconds() >= next_scan_ || claimed_since_scan_ > quota_ / 16 ||
      (used_ + bytes > limit(need) && !hopeless)) {
    scan_and_evict(bytes, need);
  }
  if (used_ + bytes > limit(need)) return nullptr;
  used_ += bytes;
  pending_ += bytes;
  claimed_since_scan_ += bytes;
  return {this, [bytes](CacheFolder* folder) {
            const std::lock_guard release_lock(folder->mutex_);
            folder->pending_ -= bytes;
          }};
}

void CacheFolder::scan_and_evict(int64_t bytes, Need need) {
  const std::vector<Item> items = list();
  used_ = pending_;
  for (const Item& item : items) used_ += item.size;
  optional_limit_ = std::min(quota_, used_ + spare_disk_space(path_));
  const int64_t most = limit(need);
  const int64_t target = used_ + bytes > most ? most - most / 10 : most;
  for (const Item& item : items) {
    if (used_ + bytes <= target) break;
    if (!is_evictable(item, need) || !remove(item)) continue;
    used_ -= item.size;
    if (const auto use = in_use_.extract(item.name); use && use.mapped().close) use.mapped().close();
  }
  scanned_in_vain_for_ = used_ + bytes > target ? std::optional(need) : std::nullopt;
  claimed_since_scan_ = 0;
  next_scan_ = coarse_milliseconds() + kScanEveryMilliseconds;
}

bool CacheFolder::is_evictable(const Item& item, Need need) const {
  const bool idle = std::time(nullptr) - item.last_used / kNanoseconds > kIdleSeconds;
  if (item.kind == "partial") return idle;
  if (item.kind == kChunksKind && (idle || need == Need::kRequired)) return true;
  const auto known = in_use_.find(item.name);
  return known == in_use_.end() || known->second.file.expired();
}

void CacheFolder::note_in_use(const std::string& name, const std::shared_ptr<const File>& file,
                              std::function<void()> close) {
  const std::lock_guard lock(mutex_);
  if (in_use_.size() >= prune_in_use_at_) {
    std::erase_if(in_use_, [](const auto& item) { return item.second.file.expired(); });
    prune_in_use_at_ = in_use_.size() + in_use_.size() / 4 + 64;
  }
  in_use_[name] = {file, std::move(close)};
}

void CacheFolder::note_released() {
  const std::lock_guard lock(mutex_);
  scanned_in_vain_for_.reset();
}

std::vector<CacheFolder::Item> CacheFolder::list() const {
  std::vector<Item> items;
  std::error_code error;
  for (fs::directory_iterator item(path_, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    struct stat status {};
    const std::string name = item->path().filename();
    if (!is_ours(name) || lstat(item->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    items.push_back({name, name.substr(name.rfind('.') + 1), status.st_size,
                     status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec});
  }
  std::ranges::sort(items, {}, &Item::last_used);
  return items;
}

bool CacheFolder::remove(const Item& item) const { return unlink(path_of(item.name).c_str()) == 0 || errno == ENOENT; }

void CacheFolder::label(int descriptor, const std::string& source) {
  fsetxattr(descriptor, kLabelAttribute, source.data(), source.size(), 0);
}

std::string CacheFolder::label_of(const Item& item) const {
  std::array<char, 4096> text{};
  const ssize_t length = getxattr(path_of(item.name).c_str(), kLabelAttribute, text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

}  // namespace patchfeed
