#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>

#include "cache/file.h"
#include "cache/io_threads.h"
#include "cache/version_table.h"
#include "store/watchdog.h"

namespace patchfeed {

class RemoteFiles;

// For a URL, the request that finds a file also brings its first bytes.
struct OpenHint {
  int64_t bytes = 2 * File::kPageBytes;  // how many are likely to be read; for a chunk's own file, all that it may have
  uint64_t version = 0;  // the low word of the version that the caller saw before, which then takes no request
};

// The store as formats see it. It shares files between streams, bounds their handles, retries what may pass and
// watches for calls that are stuck. Thread-safe. It must outlive its files.
class FileTable {
 public:
  // `versions_folder` is as for VersionTable. With no `max_handles`, a third of the process's limit on descriptors.
  FileTable(const Store& store, Budget& budget, BlockCache& blocks, std::string versions_folder, int max_handles = 0);

  // Makes reads give their pages back to the kernel. Call it before any file is open.
  void drop_pages_after_reads() { drops_pages_ = true; }

  // Sends URLs there. It must outlive every call.
  void use_for_urls(RemoteFiles& remote) { remote_ = &remote; }

  // These may wait for the store, and throw kAccess or kData.
  std::shared_ptr<const File> open(const std::string& path);
  // Null if nothing is at `path`.
  std::shared_ptr<const File> open_if_present(const std::string& path, const OpenHint& hint = {});
  struct Entry {
    std::string real_path;
    FileStatus status;
    bool is_dangling_link = false;

    [[nodiscard]] bool is_folder() const { return status.kind == FileStatus::Kind::kFolder; }
    [[nodiscard]] bool is_absent() const { return status.kind == FileStatus::Kind::kAbsent; }
  };
  Entry look_at(const std::string& path);
  // Visits the names in a folder, in no order.
  void list(const std::string& folder, FunctionRef<void(std::string_view)> visit);

  // Asks about the URLs among `paths` side by side, so that opening them, if it comes soon, waits for no more requests.
  // It stops at a fault, which is left for that to report. Give it a few hundred at most.
  void look_ahead(std::span<const std::string> paths, const OpenHint& hint = {});
  // Throws kData unless the store still has that version. Threads that ask about a URL together share a request.
  void confirm(const File& file);
  // A hash of the names and versions of all objects under a folder in a bucket, at a request for each thousand. Nothing
  // for any other folder, or if the bucket may not be listed.
  std::optional<uint64_t> version_of_bucket_folder(const std::string& folder);

  // The version that the file would have if it were opened.
  Digest version_of(const Entry& entry);
  // When that version began, for a file that is no URL.
  int64_t first_changed(const Entry& entry) { return versions_.first_changed(entry.real_path, entry.status); }
  // The file whose version has this low word, if somebody holds it.
  std::shared_ptr<const File> find(uint64_t version);
  // For the disk cache's files, which lie outside the store.
  std::shared_ptr<const File> adopt(File::Origin origin);

  Watchdog& watchdog() { return watchdog_; }
  IoThreads& threads() { return threads_; }

 private:
  friend class File;
  friend class RemoteFiles;

  Entry look_at_url(const std::string& url, FunctionRef<void(Entry&)> ask);
  FileStatus stat(const std::string& real_path);
  std::shared_ptr<const Store::Handle> share(std::unique_ptr<Store::Handle> handle, const File& file);
  void count_handle(const File& file);
  void forget(const File& file);

  const Store& store_;
  RemoteFiles* remote_ = nullptr;
  BlockCache& blocks_;
  VersionTable versions_;
  Watchdog watchdog_;
  size_t max_handles_;
  bool drops_pages_ = false;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::weak_ptr<const File>> by_version_;
  std::deque<std::weak_ptr<const File>> with_handle_;  // a second-chance queue
  size_t forgotten_ = 0;                               // since the queue was last swept
  IoThreads threads_;                                  // last, since its tasks hold files
};

}  // namespace patchfeed
