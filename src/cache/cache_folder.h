#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/file.h"

namespace patchfeed {

std::string temporary_folder();

// The cache holds copies of users' data, so only its owner may read it. True if the folder now exists.
bool make_private_folder(const std::string& folder);

// The disk cache's files and their quota. Other processes may add and remove files at any time. Thread-safe.
class CacheFolder {
 public:
  CacheFolder(std::string path, int64_t quota) : path_(std::move(path)), quota_(quota) {}

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::string path_of(const std::string& name) const { return path_ + "/" + name; }
  [[nodiscard]] int64_t quota() const { return quota_; }

  enum class Need {
    kRequired,  // may evict decoded chunks even if they are in use
    kOptional,  // leaves the disk some free space
  };
  static constexpr std::string_view kChunksKind = "chunks";
  // Hold it until the bytes show in the folder. Null if evicting the least recently used files cannot make room.
  using Claim = std::shared_ptr<void>;
  Claim claim(int64_t bytes, Need need);
  // Spares an entry from this process's evictions while `file` lives. If it must go all the same, `close` is called
  // under the lock, to give its disk space back.
  void note_in_use(const std::string& name, const std::shared_ptr<const File>& file,
                   std::function<void()> close = nullptr);
  // Says that entries fell out of use, so that eviction is worth another try.
  void note_released();

  struct Item {
    std::string name;
    std::string kind;
    int64_t size = 0;
    int64_t last_used = 0;  // nanoseconds since 1970
  };
  // Least recently used first. Files that the cache did not make are left out, and so are never removed.
  [[nodiscard]] std::vector<Item> list() const;
  // False with errno set.
  [[nodiscard]] bool remove(const Item& item) const;

  // Notes what an entry derives from, where the file system has extended attributes. Only people read it.
  static void label(int descriptor, const std::string& source);
  [[nodiscard]] std::string label_of(const Item& item) const;

 private:
  struct Use {
    std::weak_ptr<const File> file;
    std::function<void()> close;
  };

  void scan_and_evict(int64_t bytes, Need need);
  [[nodiscard]] bool is_evictable(const Item& item, Need need) const;
  [[nodiscard]] int64_t limit(Need need) const { return need == Need::kRequired ? quota_ : optional_limit_; }

  const std::string path_;
  const int64_t quota_;
  std::mutex mutex_;
  std::unordered_map<std::string, Use> in_use_;
  size_t prune_in_use_at_ = 64;
  int64_t used_ = 0;     // as of the last scan, plus what we claimed since
  int64_t pending_ = 0;  // claimed, and perhaps not yet in the folder
  int64_t claimed_since_scan_ = 0;
  int64_t optional_limit_ = 0;
  int64_t next_scan_ = 0;
  std::optional<Need> scanned_in_vain_for_;
};

}  // namespace patchfeed
