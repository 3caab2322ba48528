#pragma once

#include <atomic>
#include <condition_variable>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/budget.h"
#include "base/function_ref.h"
#include "base/system.h"
#include "cache/forecast.h"

namespace patchfeed {

struct Extent;

// A mapped window or a fetched page of a file, a decoded chunk or a cutout of one, or a worker's scratch.
struct Block {
  Budget::Share share;  // declared first, so that it is returned after the memory
  Mapping memory;
  mutable std::atomic<bool> faulted = false;  // a read of it raised SIGBUS
};

// Everything that the daemon keeps resident by choice, in memory borrowed from the budget. The least recently used
// block goes first, and never one that is held. Blocks that a Turn names come after those, the one needed last first.
// Thread-safe. Hold a block only for the length of a read.
class BlockCache {
 public:
  enum class Evict {
    kAny,
    kIdle,  // only blocks unused for seconds: for callers with a cheap alternative, who should not thrash
  };
  // A block is idle after this long, and a turn lapses, so that a stalled stream keeps nothing.
  static constexpr int64_t kIdleMilliseconds = 5000;

  // Some reads that are to come, after those of all earlier turns. Let it die once they are done. It is only a hint,
  // which the cache drops where it has no room. Thread-safe. The cache must outlive it.
  class Turn {
   public:
    explicit Turn(BlockCache& cache);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    void add(std::span<const BlockKey> keys, std::span<const CutoutRead> cutouts = {}) const;
    // Whether this many bytes can be had without evicting what this turn or an earlier one needs.
    [[nodiscard]] bool has_room(int64_t bytes) const;
    [[nodiscard]] int64_t number() const { return turn_; }

   private:
    BlockCache& cache_;
    Forecast::Turn turn_;
  };

  explicit BlockCache(Budget& budget);
  ~BlockCache();

  // The mapping that `map` returns, kept for the next caller. Null if there is no room or `map` returned none.
  std::shared_ptr<const Block> mapped(const BlockKey& key, int64_t size, Evict evict, FunctionRef<Mapping()> map);

  // `size` bytes that `decode` must overwrite in full. Of several threads that want a key, one decodes and the
  // others wait. With no room the block is the caller's alone, and comes out of its stream's reserved memory.
  // `edition` covers what the content depends on beyond the key; a block of another one is replaced.
  std::shared_ptr<const Block> decoded(const BlockKey& key, int64_t size,
                                       FunctionRef<void(std::span<std::byte>)> decode, const Digest& edition = {});

  // Room for `size` bytes that the caller maps and nobody else sees. Null if there is none.
  std::shared_ptr<Block> unlisted(int64_t size, Evict evict);

  enum class Filling {
    kSome,
    kAll,  // and at once, so one call to the kernel is cheaper than a fault for each page
  };
  // For a caller that may block while it fills a block, so that nobody must wait for it. allocate() gives `size`
  // writable bytes, or null if there is no room. find() is null until insert().
  std::shared_ptr<Block> allocate(int64_t size, Filling filling = Filling::kSome);
  // While it is used every second, a `favoured` block yields only to a reservation.
  void insert(const BlockKey& key, std::shared_ptr<Block> block, bool favoured = false);
  std::shared_ptr<const Block> find(const BlockKey& key);

  // Whether a cutout holds all that the caller wants of a chunk. It is called under the cache's lock.
  using Suffices = FunctionRef<bool(const Cutout&)>;
  struct KeptCutout {
    Cutout cutout;
    std::shared_ptr<const Block> block;  // null if there is none
  };
  // That very one, or else another that suffices.
  KeptCutout find_cutout(const CutoutRead& read, const Digest& edition, Suffices suffices);
  // Whether the chunk or that very cutout is there. A turn that then names the read as firm keeps it so.
  [[nodiscard]] bool keeps(const CutoutRead& read, const Digest& edition);
  // For a reader that holds the chunk. A crowded cache may have `copy` make the cutouts that later turns read, and
  // then drops the chunk when the reader's turn ends. `stored_bytes` is 0 unless the reader decoded it.
  void cut(const BlockKey& chunk, const Digest& edition, int64_t stored_bytes, Suffices suffices,
           FunctionRef<void(const Cutout&, std::byte*)> copy);

  // The bytes of a remote file have been decoded, so the memory of their pages is the first that new pages take. A
  // page that also holds other bytes stays while a turn names it.
  void spend(const Extent& decoded);

  [[nodiscard]] bool contains(const BlockKey& key, const Digest& edition = {}) const;
  void erase(const BlockKey& key);
  // False while the turns reach as far ahead as is of use to eviction.
  [[nodiscard]] bool wants_more_turns() const;

 private:
  struct Entry;
  struct Queue {
    std::multimap<int64_t, Entry*> order;  // the next victim first
    int64_t bytes = 0;
  };
  // Each block can be a mapping of its own, and Linux allows 65,530 by default.
  static constexpr size_t kMaxBlocks = 40'000;
  static constexpr Forecast::Turn kEveryTurn = std::numeric_limits<Forecast::Turn>::max();
  struct Entry {
    BlockKey key;
    Digest edition;
    std::shared_ptr<Block> block;
    bool writable = false;
    bool loading = true;
    bool favoured = false;
    bool may_hang = false;  // whoever loads it may wait for a store
    // If set, it is spent once no turn up to this one names it: its memory is then the first to be used again.
    std::optional<Forecast::Turn> spent_after;
    int64_t stored_bytes = 0;  // of a decoded chunk, where known
    int64_t last_used = 0;
    Queue* queue = nullptr;
    std::multimap<int64_t, Entry*>::iterator place;
  };
  using Lock = std::unique_lock<std::mutex>;

  std::shared_ptr<const Block> find_or_load(Entry wanted, int64_t size, Evict evict, FunctionRef<void(Block&)> load);
  std::shared_ptr<Block> make_room(int64_t size, Evict evict, bool writable);
  // Of a block of that size, to the budget.
  static int64_t cost_of(int64_t size);
  // The smallest spent block with a size in this range.
  [[nodiscard]] Entry* find_spent(int64_t least, int64_t most) const;
  Entry* dearest_awaited();
  Entry* find_victim(Evict evict, int64_t reusable_size);
  static bool is_free(const Entry& entry);
  static Entry* first_free(const Queue& queue, Evict evict, int64_t reusable_size);
  std::shared_ptr<Block> take(Entry& entry);
  void enqueue(Entry& entry);
  void end_turn(Forecast::Turn turn);
  void trim_forecast();
  [[nodiscard]] int64_t unawaited_bytes() const;
  Entry* find_entry(const BlockKey& key, const Digest& edition);
  void expect(Forecast::Turn turn, const CutoutRead& read, int64_t now);
  // Nothing if the chunk is to stay whole.
  std::optional<std::vector<Forecast::Read>> reads_to_cut(const Entry& chunk, Forecast::Turn now);

  Budget& budget_;
  mutable std::mutex mutex_;
  std::condition_variable loaded_;
  std::unordered_map<BlockKey, Entry, BlockKey::Hash> entries_;
  Forecast forecast_;
  Queue awaited_;
  Queue others_;
  Queue spent_;
  bool is_crowded_ = false;                // since it last had room, it has evicted a block that a turn named
  std::atomic<bool> was_crowded_ = false;  // ever; until then, readers are spared the lock
};

}  // namespace patchfeed
