#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "cache/file_table.h"
#include "cache/object_cache.h"
#include "store/object_store.h"

namespace patchfeed {

// What a File that is a URL has beside its origin.
struct RemoteObject {
  ObjectCache::Object cached;
  ObjectStatus status;
  std::atomic<int64_t> fetched_at_opening = 0;
  // For a reader that waits: where its last miss ended, and how many pages that one brought.
  std::atomic<int64_t> next_page = -1;
  std::atomic<int64_t> run = 0;
};

// The FileTable's way to URLs. It sets the memory and disk caches between files and the ObjectStore, so that neither a
// question nor a byte goes to a server twice. Every call may wait. Thread-safe.
class RemoteFiles {
 public:
  RemoteFiles(const ObjectStore& store, Budget& budget, BlockCache& blocks, CacheFolder& folder);

  // From now on, what a server said earlier is checked again before it is believed. Call it as a stream opens, so that
  // the stream sees objects as they are now.
  void doubt_earlier_answers();

  // URLs are resolved ones. open() never finds a folder in a bucket, since that takes more requests.
  File::Origin open(const std::string& url, const OpenHint& hint, FileStatus& status);
  FileStatus look_at(const std::string& url);
  void list(const std::string& folder, FunctionRef<void(std::string_view)> visit);
  std::optional<uint64_t> version_of_folder(const std::string& folder);
  [[nodiscard]] Digest version_of(const std::string& url, const FileStatus& status) const;

  // These throw kData if the object is no longer the file's version.
  void confirm(const File& file);
  // Brings those of the pages that the block cache lacks into it, as far as it has room.
  void load_pages(const File& file, int64_t first, int64_t count);
  // For a thread that waits. It reads further ahead while reads follow one another.
  void read(const File& file, int64_t offset, std::span<std::byte> out);

  // How much a thread that waits may fetch ahead of its reads, and with how many requests at once.
  [[nodiscard]] int64_t prefetch_bytes() const;
  static constexpr int kRequestsAtOnce = 32;
  static constexpr int64_t kPagesInRequest = 64;
  static RemoteFiles& of(const File& file);

  [[nodiscard]] int64_t bytes_from_disk() const { return bytes_from_disk_; }

 private:
  class Turn;
  using Sightings = std::unordered_map<BlockKey, Sighting, BlockKey::Hash>;

  [[nodiscard]] Digest place_of(const std::string& url) const;
  [[nodiscard]] FileStatus file_status(const std::string& url, const ObjectStatus& status) const;
  [[nodiscard]] ObjectCache::Object describe(const std::string& url, const ObjectStatus& status) const;
  std::optional<Sighting> recall(const BlockKey& key);
  void remember(const BlockKey& key, const Sighting& sighting);
  // What is at `url`, by an answer no older than `since`. Adds the bytes that came with it to `fetched`.
  ObjectStatus sight(const std::string& url, const OpenHint& hint, int64_t since, int64_t& fetched);
  ObjectStatus ask(const std::string& url, int64_t bytes, const ObjectStatus* known, int64_t& fetched);
  bool has_marker(const std::string& url);
  bool has_children(const std::string& url);
  // `room` gives the memory of the pages, or of the first of them. It is not called before there are bytes.
  void fill(const File& file, int64_t first, int64_t count, FunctionRef<ObjectCache::Pages()> room);
  void load_run(const File& file, int64_t first, int64_t count);

  const ObjectStore& store_;
  Budget& budget_;
  BlockCache& blocks_;
  ObjectCache disk_;
  std::atomic<int64_t> fresh_since_;
  std::atomic<int64_t> bytes_from_disk_ = 0;

  std::mutex mutex_;
  // Two generations, so that those in use stay when the older is dropped.
  Sightings recent_;
  Sightings older_;
  const size_t most_recent_;
  std::once_flag reserved_;
  Budget::Share share_;
  // The places that some thread is asking about.
  std::unordered_map<BlockKey, std::shared_ptr<std::condition_variable>, BlockKey::Hash> asking_;
};

}  // namespace patchfeed
