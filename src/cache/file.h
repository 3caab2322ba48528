#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/digest.h"
#include "base/system.h"
#include "cache/block_cache.h"
#include "cache/read_plan.h"
#include "store/store.h"

namespace patchfeed {

class FileTable;
struct RemoteObject;

// One version of a file, read-only. Its handle is closed and reopened as the table's limit demands. Once the file in
// the store is no longer that version, reads throw kData. Thread-safe.
//
// A local file is read through the kernel's page cache. A remote one has its own pages in the block cache, which the
// Fetcher loads, so that a NonBlocking thread never calls its store.
class File : public std::enable_shared_from_this<File> {
 public:
  struct Origin {
    std::string name;       // for messages
    std::string real_path;  // empty for an unnamed file
    int64_t size = 0;
    Digest version;
    std::function<Descriptor()> reopen;  // set for our own files, which need no watching
    int64_t modified = 0;
    uint64_t mount = 0;
    bool is_local = true;
    std::shared_ptr<RemoteObject> object;  // set for a URL, which is read with no handle
  };

  File(FileTable& table, Origin origin);
  ~File();

  [[nodiscard]] const std::string& name() const { return origin_.name; }
  [[nodiscard]] const std::string& real_path() const { return origin_.real_path; }
  [[nodiscard]] int64_t size() const { return origin_.size; }
  [[nodiscard]] int64_t modified() const { return origin_.modified; }
  [[nodiscard]] uint64_t mount() const { return origin_.mount; }
  [[nodiscard]] bool is_local() const { return origin_.is_local; }
  // Whether it lies in a bucket or on a web server.
  [[nodiscard]] bool is_object() const { return origin_.object != nullptr; }
  // Whether it belongs to the disk cache.
  [[nodiscard]] bool is_ours() const { return origin_.reopen != nullptr; }
  // See VersionTable.
  [[nodiscard]] const Digest& version() const { return origin_.version; }

  // Fills all of `out` or throws. For headers and indexes, which even a NonBlocking thread takes from a local disk.
  void read(int64_t offset, std::span<std::byte> out) const;
  // Up to `length` bytes; fewer where the file ends.
  [[nodiscard]] std::string read_text(int64_t offset, int64_t length) const;
  // The next two leave check_unchanged() to the caller.
  // As read(), but it leaves the pages cached even if the table drops them: for our own indexes, which are hot.
  void read_and_keep(int64_t offset, std::span<std::byte> out) const;
  // As read(), for voxels, which a plan covers: a NonBlocking thread does not wait for a local disk either.
  void read_planned(int64_t offset, std::span<std::byte> out) const;

  // Whether the kernel has this byte of a local file in its cache.
  [[nodiscard]] bool is_cached(int64_t offset) const;
  // Starts to bring the range into the kernel's cache.
  void will_need(int64_t offset, int64_t length) const;

  // A remote file's pages.
  static constexpr int64_t kPageBytes = int64_t{32} << 10;
  static BlockKey page_key(const Digest& version, int64_t page) { return {version, -1 - page}; }
  [[nodiscard]] BlockKey page_key(int64_t page) const { return page_key(version(), page); }
  // Brings as many of them into the block cache as it has room for, with one read.
  void load_pages(int64_t first, int64_t count) const;
  // The bytes that came with the request that opened it. Only the first call counts them.
  [[nodiscard]] int64_t take_bytes_fetched_at_opening() const;

  // Windows start every kWindowStep bytes and overlap by kMaxSpan, so that any span lies whole in one.
  static constexpr int64_t kWindowStep = int64_t{4} << 20;
  static constexpr int64_t kMaxSpan = int64_t{256} << 10;
  // These are null if the cache has no room, or the file is remote or cannot be mapped.
  [[nodiscard]] std::shared_ptr<const Block> window(int64_t index, BlockCache::Evict evict) const;
  // A mapping that is the caller's alone. `offset` is a multiple of the kernel's page size.
  [[nodiscard]] std::shared_ptr<const Block> map_once(int64_t offset, int64_t length) const;

  // Throws if the file was written to. Call it after reading, before the bytes are used or cached. It costs a system
  // call, which LateChecks can share among reads.
  void check_unchanged() const;
  // Throws if another file, or none, is at its path. It asks the store a few times a second at most, so it suits a file
  // that a read depends on without touching it.
  void check_now_and_then() const;
  [[noreturn]] void fail_changed() const;

  // Null if the kernel does not know the file.
  [[nodiscard]] std::shared_ptr<const Descriptor> descriptor() const;

 private:
  friend class FileTable;
  friend class RemoteFiles;

  [[nodiscard]] std::shared_ptr<const Store::Handle> handle() const;
  [[nodiscard]] std::unique_ptr<Store::Handle> open() const;
  void close() const;
  [[nodiscard]] bool has_our_content(const FileStatus& status) const;
  [[nodiscard]] bool needs_checking() const;
  void check_range(int64_t offset, int64_t length) const;
  void read_unchecked(int64_t offset, std::span<std::byte> out) const;
  void read_from_store(int64_t offset, std::span<const std::span<std::byte>> buffers) const;
  [[nodiscard]] bool read_from_pages(int64_t offset, std::span<std::byte> out) const;
  void drop_pages(int64_t offset, int64_t length) const;
  [[nodiscard]] Mapping map(int64_t offset, int64_t length) const;

  FileTable& table_;
  const Origin origin_;
  mutable std::atomic<bool> recently_used_ = false;
  mutable std::atomic<bool> ever_mapped_ = false;
  mutable std::atomic<bool> tells_if_cached_ = true;  // its file system knows RWF_NOWAIT
  mutable std::atomic<int64_t> next_check_;
  // Every read writes to these, so they keep out of the cache lines that workers only read.
  alignas(64) mutable std::mutex mutex_;
  mutable std::shared_ptr<const Store::Handle> handle_;
};

}  // namespace patchfeed
