#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/function_ref.h"
#include "cache/file.h"

namespace patchfeed {

std::string temporary_folder();

// The cache holds copies of users' data, so only its owner may read it. True if the folder now exists.
bool make_private_folder(const std::string& folder);

// Tells one remote mount from another. It is 0 for all of this machine's own disks, which do not hang.
inline uint64_t remote_mount(uint64_t mount, bool is_local) { return is_local ? 0 : mount; }

// The disk cache's files and their quota. Other processes may add and remove files at any time. Its memory does not
// grow with the folder. Thread-safe.
class CacheFolder {
 public:
  CacheFolder(std::string path, int64_t quota) : path_(std::move(path)), quota_(quota) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  [[nodiscard]] int64_t quota() const { return quota_; }

  enum class Need {
    kRequired,  // may evict all that is not needed at this moment
    kOptional,  // spares what this process used in the last minute, and leaves the disk more free space
  };
  // Hold it until the bytes show in the folder. Null if evicting the least recently used files cannot make room.
  using Claim = std::shared_ptr<void>;
  Claim claim(int64_t bytes, Need need);
  // Counts a temporary file against the quota while the result lives, whether or not there is room.
  Claim charge(int64_t bytes);
  // Whether that many more bytes fit the quota with nothing evicted, as far as the last scan tells.
  [[nodiscard]] bool has_room(int64_t bytes) const { return used() + bytes <= quota_; }

  // Who has an entry open in this process. Its functions are called only while `owner` lives.
  struct User {
    std::weak_ptr<const void> owner;
    // Lets go of the file, so that its disk space comes back. False if it is needed.
    std::function<bool()> close;
    // The milliseconds since its last use, or nothing while it is needed. With none, the file's mtime tells.
    std::function<std::optional<int64_t>()> idle;
  };
  void note_in_use(const std::string& name, User user);
  [[nodiscard]] bool is_in_use(const std::string& name) const { return user_of(name).has_value(); }
  // Says that entries fell out of use, so that eviction is worth another try.
  void note_released() { optional_is_hopeless_ = false; }
  // From now on nothing that this process has open is evicted. It suits a program that fills the cache for others.
  void keep_open_entries() { keeps_open_entries_ = true; }

  struct Item {
    std::string name;
    std::string kind;
    int64_t size = 0;
    int64_t last_used = 0;  // nanoseconds since 1970
  };
  // In no order. Files that the cache did not make are left out, and so are never removed. `visit` may remove its item.
  void for_each(FunctionRef<void(const Item&)> visit) const;
  // False with errno set.
  [[nodiscard]] bool remove(const Item& item) const;

  // Notes which array an entry derives from, where the file system has extended attributes.
  static void label(int descriptor, const std::string& source, uint64_t remote_mount);
  [[nodiscard]] std::string label_of(const Item& item) const;
  struct Origin {
    std::string path;  // of the array's file or folder
    uint64_t remote_mount = 0;
    bool is_this_host = false;  // which made the entry
  };
  [[nodiscard]] std::optional<Origin> origin_of(const Item& item) const;

 private:
  [[nodiscard]] int64_t used() const { return stored_ + pending_ + temporary_; }
  [[nodiscard]] int64_t limit(Need need) const { return need == Need::kRequired ? required_limit_ : optional_limit_; }
  void scan_and_evict(int64_t bytes, Need need);
  [[nodiscard]] std::optional<User> user_of(const std::string& name) const;
  // When the item was last used. Nothing if it may not be evicted.
  [[nodiscard]] std::optional<int64_t> eviction_rank(const Item& item, Need need) const;
  bool evict(const Item& item);

  const std::string path_;
  const int64_t quota_;
  std::atomic<int64_t> stored_ = 0;   // as of the last scan, plus the claims that have ended since
  std::atomic<int64_t> pending_ = 0;  // claimed, and perhaps not yet in the folder
  std::atomic<int64_t> temporary_ = 0;
  std::atomic<bool> optional_is_hopeless_ = false;
  std::atomic<bool> keeps_open_entries_ = false;

  std::mutex claim_mutex_;  // held through a scan
  int64_t claimed_since_scan_ = 0;
  int64_t required_limit_ = 0;
  int64_t optional_limit_ = 0;
  int64_t next_scan_ = 0;
  int64_t required_is_hopeless_until_ = 0;

  mutable std::mutex users_mutex_;
  std::unordered_map<std::string, User> users_;
  size_t prune_users_at_ = 64;
};

}  // namespace patchfeed
