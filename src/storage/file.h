#pragma once

#include <sys/stat.h>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>

#include "core/digest.h"
#include "core/system.h"
#include "storage/block_cache.h"
#include "storage/huge_pages.h"
#include "storage/roots.h"

namespace patchfeed {

class FileTable;

// One version of a file, read-only. Its descriptor is closed and reopened as the table's limit demands. Once the
// file on disk is no longer that version, reads throw kData. Thread-safe.
class File : public std::enable_shared_from_this<File> {
 public:
  struct Origin {
    std::string name;       // for messages
    std::string real_path;  // empty for an unnamed file
    int64_t size = 0;
    Digest version;
    std::function<Descriptor()> reopen;  // set for our own files, which need no watching
    timespec modified{};
  };
  File(FileTable& table, Origin origin) : table_(table), origin_(std::move(origin)) {}
  ~File();

  [[nodiscard]] const std::string& name() const { return origin_.name; }
  [[nodiscard]] const std::string& real_path() const { return origin_.real_path; }
  [[nodiscard]] int64_t size() const { return origin_.size; }
  // Of the real path, size, mtime and ctime.
  [[nodiscard]] const Digest& version() const { return origin_.version; }

  // Fills all of `out` or throws.
  void read(int64_t offset, std::span<std::byte> out) const;
  // The same, but it leaves the pages cached even if the table drops them: for indexes, which are small and hot.
  void read_and_keep(int64_t offset, std::span<std::byte> out) const;
  // Up to `length` bytes; fewer where the file ends.
  [[nodiscard]] std::string read_text(int64_t offset, int64_t length) const;
  // Starts to bring the range into the page cache.
  void will_need(int64_t offset, int64_t length) const;

  // Windows start every kWindowStep bytes and overlap by kMaxSpan, so that any span lies whole in one.
  static constexpr int64_t kWindowStep = int64_t{4} << 20;
  static constexpr int64_t kMaxSpan = int64_t{256} << 10;
  // Null if the cache has no room or the file cannot be mapped.
  [[nodiscard]] std::shared_ptr<const Block> window(int64_t index, BlockCache::Evict evict) const;
  // A mapping for one read, as HugePageMapper::map gives it.
  [[nodiscard]] std::shared_ptr<const Block> huge_pages(int64_t offset, int64_t length) const;

  // Throws if the file changed. Looks at the disk a few times a second at most, so it suits every read.
  void check_unchanged() const;
  [[noreturn]] void fail_changed() const;

  [[nodiscard]] std::shared_ptr<const Descriptor> descriptor() const;

 private:
  friend class FileTable;

  [[nodiscard]] bool has_our_content(const struct stat& status) const;

  FileTable& table_;
  const Origin origin_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Descriptor> descriptor_;
  mutable std::atomic<bool> recently_used_ = false;
  mutable std::atomic<bool> ever_mapped_ = false;
  mutable std::atomic<int64_t> next_check_ = 0;
};

// Opens files under the roots, shares them between streams and bounds their descriptors. Thread-safe. It must
// outlive its files.
class FileTable {
 public:
  // With no `max_descriptors`, a third of the process's limit.
  FileTable(const Roots& roots, BlockCache& blocks, int max_descriptors = 0);

  // Makes reads give their pages back to the kernel. Call it before any file is open.
  void drop_pages_after_reads() { drops_pages_ = true; }

  // Throws kAccess or kData.
  std::shared_ptr<const File> open(const std::string& path);
  // The same, but null if nothing is at `path`.
  std::shared_ptr<const File> open_if_present(const std::string& path);
  // For the disk cache's files, which lie outside the roots.
  std::shared_ptr<const File> adopt(File::Origin origin);

 private:
  friend class File;
  void count_descriptor(const File& file);
  void forget(const File& file);

  const Roots& roots_;
  BlockCache& blocks_;
  HugePageMapper huge_pages_{blocks_};
  size_t max_descriptors_;
  bool drops_pages_ = false;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::weak_ptr<const File>> by_version_;
  std::deque<std::weak_ptr<const File>> with_descriptor_;  // a second-chance queue
  size_t forgotten_ = 0;                                   // since the queue was last swept
};

// A range of a file.
struct Extent {
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t size = 0;
};

}  // namespace patchfeed
