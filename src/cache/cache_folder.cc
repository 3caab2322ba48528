#include "cache/cache_folder.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <map>
#include <sstream>

#include "base/text.h"
#include "base/url.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kScanEveryMilliseconds = 5000;
// A scan that is not forced waits for this many times as long as the last one took.
constexpr int64_t kScanPause = 20;
constexpr int64_t kNanoseconds = 1'000'000'000;
// What is unused for this long goes even if a stream has it open, so that the cache follows a moving window.
constexpr int64_t kIdleNanoseconds = 60 * kNanoseconds;
constexpr const char* kLabelAttribute = "user.patchfeed.source";
constexpr const char* kOriginAttribute = "user.patchfeed.origin";

// An entry is a digest and a kind. A partial file is what a kill leaves where unnamed files are not supported.
bool is_ours(std::string_view name) {
  constexpr size_t kDigestLength = 32;
  const bool entry = name.find_first_not_of("0123456789abcdef") == kDigestLength && name[kDigestLength] == '.';
  return entry || (name.starts_with(".patchfeed-") && name.ends_with(".partial"));
}

// What may still be written before the disk gets tight for others.
int64_t spare_disk_space(const std::string& folder, CacheFolder::Need need) {
  struct statvfs disk {};
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return int64_t{1} << 60;
  int64_t left_for_others = std::min(kGiB, static_cast<int64_t>(disk.f_blocks * disk.f_frsize / 20));
  if (need == CacheFolder::Need::kRequired) left_for_others /= 16;
  return std::max<int64_t>(0, static_cast<int64_t>(disk.f_bavail * disk.f_frsize) - left_for_others);
}

int64_t nanoseconds_now() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

std::string attribute_of(const std::string& path, const char* name) {
  std::array<char, 8192> text{};
  const ssize_t length = getxattr(path.c_str(), name, text.data(), text.size());
  return {text.data(), static_cast<size_t>(std::max<ssize_t>(length, 0))};
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Bytes by the time of their last use. Times are rounded ever more coarsely, so that any number fit in little memory.
class AgeHistogram {
 public:
  void add(int64_t time, int64_t bytes) {
    constexpr size_t kMostBins = 2048;
    bins_[time >> shift_] += bytes;
    for (; bins_.size() > kMostBins; ++shift_) {
      for (const auto& [bin, sum] : std::exchange(bins_, {})) bins_[bin >> 1] += sum;
    }
  }

  // The first and last time of the bin in which the oldest items add up to `bytes`.
  [[nodiscard]] std::pair<int64_t, int64_t> cut(int64_t bytes) const {
    for (const auto& [bin, sum] : bins_) {
      bytes -= sum;
      if (bytes <= 0) return {bin << shift_, (bin << shift_) + ((int64_t{1} << shift_) - 1)};
    }
    return {INT64_MAX, INT64_MAX};
  }

  [[nodiscard]] bool empty() const { return bins_.empty(); }

 private:
  std::map<int64_t, int64_t> bins_;
  int shift_ = 0;
};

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
  if (quota_ == 0 || (bytes > quota_ && need == Need::kOptional)) return nullptr;
  const std::lock_guard lock(claim_mutex_);
  // Scanning costs a stat for each entry, so one eviction makes room for many, and a vain one is not soon repeated.
  // It is also how we learn what other daemons wrote.
  const int64_t now = coarse_milliseconds();
  const bool hopeless = need == Need::kOptional ? optional_is_hopeless_.load() : now < required_is_hopeless_until_;
  if (now >= next_scan_ || claimed_since_scan_ > quota_ / 16 || (used() + bytes > limit(need) && !hopeless)) {
    scan_and_evict(bytes, need);
  }
  if (used() + bytes > limit(need)) return nullptr;
  pending_ += bytes;
  claimed_since_scan_ += bytes;
  return {this, [bytes](CacheFolder* folder) {
            folder->stored_ += bytes;
            folder->pending_ -= bytes;
          }};
}

CacheFolder::Claim CacheFolder::charge(int64_t bytes) {
  temporary_ += bytes;
  return {this, [bytes](CacheFolder* folder) {
            folder->temporary_ -= bytes;
            folder->note_released();
          }};
}

void CacheFolder::scan_and_evict(int64_t bytes, Need need) {
  const int64_t began = coarse_milliseconds();
  const int64_t stored_before = stored_;
  int64_t found = 0;
  AgeHistogram ages;
  for_each([&](const Item& item) {
    found += item.size;
    if (const std::optional<int64_t> rank = eviction_rank(item, need)) ages.add(*rank, item.size);
  });
  // A claim that ended meanwhile still counts, since the scan may have passed its file's place too early.
  stored_ += found - stored_before;
  required_limit_ = std::min(quota_, used() + spare_disk_space(path_, Need::kRequired));
  optional_limit_ = std::min(quota_, used() + spare_disk_space(path_, Need::kOptional));
  const int64_t most = limit(need);
  int64_t excess = used() + bytes > most ? used() + bytes - (most - most / 10) : 0;
  if (excess > 0 && !ages.empty()) {
    const std::pair<int64_t, int64_t> cut = ages.cut(excess);
    // All that is older than the cut goes, and then as much of its own bin as is needed. The margin is for the ranks
    // of open entries, which come from two clocks.
    for (const int64_t latest : {cut.first - 1, cut.second + std::min(kNanoseconds / 100, INT64_MAX - cut.second)}) {
      for_each([&](const Item& item) {
        const std::optional<int64_t> rank = excess > 0 ? eviction_rank(item, need) : std::nullopt;
        if (rank && *rank <= latest && evict(item)) excess -= item.size;
      });
      if (excess <= 0) break;
    }
  }
  const int64_t now = coarse_milliseconds();
  const int64_t pause = kScanPause * (now - began);
  optional_is_hopeless_ = excess > 0;
  // A short scan is always repeated, since what could not be evicted is soon let go of.
  constexpr int64_t kLongScanMilliseconds = 20;
  if (need == Need::kRequired && excess > 0 && now - began > kLongScanMilliseconds) {
    required_is_hopeless_until_ = now + pause;
  }
  claimed_since_scan_ = 0;
  next_scan_ = now + std::max(kScanEveryMilliseconds, pause);
}

std::optional<int64_t> CacheFolder::eviction_rank(const Item& item, Need need) const {
  const int64_t now = nanoseconds_now();
  int64_t last_used = item.last_used;
  const std::optional<User> user = user_of(item.name);
  if (const auto owner = user ? user->owner.lock() : nullptr) {
    if (keeps_open_entries_) return std::nullopt;
    if (user->idle) {
      const std::optional<int64_t> idle = user->idle();
      if (!idle) return std::nullopt;
      last_used = now - *idle * (kNanoseconds / 1000);
    }
  }
  const bool must_be_idle = item.kind == "partial" || (user && need == Need::kOptional);
  if (must_be_idle && now - last_used <= kIdleNanoseconds) return std::nullopt;
  return std::max<int64_t>(0, last_used);
}

bool CacheFolder::evict(const Item& item) {
  const std::optional<User> user = user_of(item.name);
  const auto owner = user ? user->owner.lock() : nullptr;
  if ((owner && !user->close()) || !remove(item)) return false;
  stored_ -= item.size;
  return true;
}

std::optional<CacheFolder::User> CacheFolder::user_of(const std::string& name) const {
  const std::lock_guard lock(users_mutex_);
  const auto found = users_.find(name);
  if (found == users_.end() || found->second.owner.expired()) return std::nullopt;
  return found->second;
}

void CacheFolder::note_in_use(const std::string& name, User user) {
  const std::lock_guard lock(users_mutex_);
  if (users_.size() >= prune_users_at_) {
    std::erase_if(users_, [](const auto& item) { return item.second.owner.expired(); });
    prune_users_at_ = users_.size() + users_.size() / 4 + 64;
  }
  users_[name] = std::move(user);
}

void CacheFolder::for_each(FunctionRef<void(const Item&)> visit) const {
  std::error_code error;
  for (fs::directory_iterator item(path_, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    struct stat status {};
    const std::string name = item->path().filename();
    if (!is_ours(name) || lstat(item->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    const std::string kind = name.substr(name.rfind('.') + 1);
    // Fetched pages lie in sparse files.
    visit({name, kind, kind == "fetched" ? status.st_blocks * 512 : status.st_size,
           status.st_mtim.tv_sec * kNanoseconds + status.st_mtim.tv_nsec});
  }
}

bool CacheFolder::remove(const Item& item) const { return unlink(path_of(item.name).c_str()) == 0 || errno == ENOENT; }

void CacheFolder::label(int descriptor, const std::string& source, uint64_t remote_mount) {
  fsetxattr(descriptor, kLabelAttribute, source.data(), source.size(), 0);
  // Nobody asks a server whether the source of an entry is gone.
  if (is_url(source)) return;
  std::error_code error;
  const std::string path = fs::absolute(source.substr(0, find_inner(source)), error);
  const std::string origin = fmt::format("{} {}\n{}", remote_mount, host_name(), path);
  if (!error) fsetxattr(descriptor, kOriginAttribute, origin.data(), origin.size(), 0);
}

std::string CacheFolder::label_of(const Item& item) const { return attribute_of(path_of(item.name), kLabelAttribute); }

std::optional<CacheFolder::Origin> CacheFolder::origin_of(const Item& item) const {
  std::istringstream text(attribute_of(path_of(item.name), kOriginAttribute));
  Origin origin;
  std::string host;
  text >> origin.remote_mount;
  if (!std::getline(text.ignore(), host) || !std::getline(text, origin.path, '\0')) return std::nullopt;
  origin.is_this_host = host == host_name();
  return origin;
}

}  // namespace patchfeed
