#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/budget.h"
#include "cache/disk_cache.h"

namespace patchfeed {

// Decoded chunks in the disk cache. Consecutive chunks of an array share a pack, a file that only grows:
//
//   nonce | for each chunk: slot, source, checksum | slots of one chunk each, in order of arrival
//
// A slot is written once, and trusted only after this process has seen its checksum match. So neither a kill, a
// power cut nor another daemon can make it serve wrong bytes. No fault of the cache's disk is an error: the chunk
// is then just not there. Thread-safe.
class ChunkStore {
 public:
  ChunkStore(FileTable& files, BlockCache& blocks, DiskCache& disk_cache, Budget& budget);
  ~ChunkStore();

  // The chunks of one array.
  struct Array {
    Digest key;  // of the array and its chunking
    std::string_view source;
    int64_t chunk_bytes = 0;
    int64_t chunk_count = 0;
  };

  // Reserves the memory for open packs, once for all arrays. Hold the result while using `array`: when it dies, the
  // array's packs are closed and may be evicted. Null if the cache is off or the budget has no room.
  std::shared_ptr<void> attach(const Array& array);

  // Whether the quota can hold all the arrays that are attached.
  [[nodiscard]] bool fits_quota() const;

  enum class Look {
    kVerifiedOnly,  // never touches the disk
    kOnDisk,
  };
  // Where the chunk lies, if it was decoded from that version of its `source`.
  std::optional<Extent> find(const Array& array, int64_t index, const Digest& source, Look look);
  // False if there was no room. `remote_mount` is that of the chunk's file.
  bool put(const Array& array, int64_t index, const Digest& source, std::span<const std::byte> chunk,
           uint64_t remote_mount);
  // For a chunk that was found but could not be read.
  void close_pack_of(const Array& array, int64_t index);

 private:
  class Pack;
  using OpenPacks = std::list<std::pair<BlockKey, std::shared_ptr<Pack>>>;

  std::shared_ptr<Pack> open_pack(const BlockKey& key);
  // With `create_from`, the remote mount of the array, a missing pack is created.
  std::shared_ptr<Pack> load_pack(const Array& array, int64_t index, std::optional<uint64_t> create_from);
  void close_pack(const BlockKey& key);
  // Returns the pack, so that it can die outside the lock.
  std::shared_ptr<Pack> close_locked(OpenPacks::iterator entry);
  void detach(const Digest& key, double bytes);

  FileTable& files_;
  BlockCache& blocks_;
  CacheFolder& folder_;
  Budget& budget_;
  const int64_t memory_;  // for open packs
  std::atomic<int64_t> paused_until_ = 0;

  mutable std::mutex mutex_;
  std::unordered_map<uint64_t, int> users_;  // of each attached array
  double attached_bytes_ = 0;                // a sum that no integer is sure to hold
  std::weak_ptr<Budget::Share> share_;
  int64_t memory_used_ = 0;
  OpenPacks packs_;  // least recently used first
  std::unordered_map<BlockKey, OpenPacks::iterator, BlockKey::Hash> by_key_;
};

}  // namespace patchfeed
