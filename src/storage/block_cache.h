#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "core/budget.h"
#include "core/digest.h"
#include "core/function_ref.h"
#include "core/system.h"

namespace patchfeed {

// A mapped window of a file, or a decoded chunk.
struct Block {
  Budget::Share share;  // declared first, so that it is returned after the memory
  Mapping memory;
  mutable std::atomic<bool> faulted = false;  // a read of it raised SIGBUS
};

struct BlockKey {
  Digest owner;  // identifies the content, so streams share blocks and a changed file gets new ones
  int64_t index = 0;
  bool operator==(const BlockKey&) const = default;
};

// Everything that the daemon keeps resident by choice, in memory borrowed from the budget. The least recently used
// block goes first, and never one that is held. Thread-safe. Hold a block only for the length of a read.
class BlockCache {
 public:
  enum class Evict {
    kAny,
    kIdle,  // only blocks unused for seconds: for callers with a cheap alternative, who should not thrash
  };

  explicit BlockCache(Budget& budget);
  ~BlockCache();

  // The mapping that `map` returns, kept for the next caller. Null if there is no room or `map` returned none.
  std::shared_ptr<const Block> mapped(const BlockKey& key, int64_t size, Evict evict, FunctionRef<Mapping()> map);

  // `size` bytes that `decode` must overwrite in full. Of several threads that want a key, one decodes and the
  // others wait. With no room the block is the caller's alone, and comes out of its stream's reserved memory.
  std::shared_ptr<const Block> decoded(const BlockKey& key, int64_t size,
                                       FunctionRef<void(std::span<std::byte>)> decode);

  // Room for `size` bytes that the caller maps and nobody else sees. Null if only blocks in recent use could make it.
  std::shared_ptr<Block> unlisted(int64_t size);

  [[nodiscard]] bool contains(const BlockKey& key) const;
  void erase(const BlockKey& key);

 private:
  struct Entry {
    BlockKey key;
    std::shared_ptr<Block> block;
    bool loading = true;
    bool writable = false;
    int64_t last_used = 0;
  };
  struct KeyHash {
    size_t operator()(const BlockKey& key) const { return key.owner.low() + key.index * 0x9e3779b97f4a7c15; }
  };
  using Lock = std::unique_lock<std::mutex>;

  std::shared_ptr<const Block> find_or_load(const BlockKey& key, int64_t size, Evict evict, bool writable,
                                            FunctionRef<void(Block&)> load);
  std::shared_ptr<Block> make_room(int64_t size, Evict evict, bool writable);
  std::shared_ptr<Block> take_reusable(int64_t size);
  std::optional<Entry> take_victim(Evict evict);
  Entry take(std::list<Entry>::iterator entry);

  Budget& budget_;
  mutable std::mutex mutex_;
  std::condition_variable loaded_;
  std::list<Entry> entries_;  // least recently used first
  std::unordered_map<BlockKey, std::list<Entry>::iterator, KeyHash> by_key_;
};

}  // namespace patchfeed
