#include "cache/block_cache.h"

#include <sys/mman.h>

#include <array>

#include "base/box.h"
#include "cache/file.h"

namespace patchfeed {
namespace {

// Reads further ahead than this many for each block change no choice of a victim.
constexpr int64_t kUsefulReadsForABlock = 9;
constexpr int64_t kMaxReadsForABlock = 10;
// For pages that are on their way, and so have no block yet.
constexpr int64_t kSpareReads = 4096;
constexpr int64_t kBookkeepingBytes = 512 + kMaxReadsForABlock * Forecast::kBytesForEach;
// Indexes, work buffers and other streams' blocks come with no turn, so they keep one part in this many.
constexpr int64_t kParts = 16;
constexpr int64_t kSpentMilliseconds = 200;
constexpr int64_t kFavourMilliseconds = 1000;

}  // namespace

BlockCache::Turn::Turn(BlockCache& cache) : cache_(cache) {
  const std::lock_guard lock(cache_.mutex_);
  turn_ = cache_.forecast_.open(coarse_milliseconds());
  cache_.trim_forecast();
}

BlockCache::Turn::~Turn() {
  const std::lock_guard lock(cache_.mutex_);
  cache_.end_turn(turn_);
}

void BlockCache::Turn::add(std::span<const BlockKey> keys, std::span<const CutoutRead> cutouts) const {
  const int64_t now = coarse_milliseconds();
  const std::lock_guard lock(cache_.mutex_);
  for (const BlockKey& key : keys) {
    cache_.forecast_.add(turn_, {key}, now);
    const auto found = cache_.entries_.find(key);
    if (found == cache_.entries_.end()) continue;
    found->second.spent_after.reset();
    cache_.enqueue(found->second);
  }
  for (const CutoutRead& read : cutouts) cache_.expect(turn_, read, now);
  cache_.trim_forecast();
}

bool BlockCache::Turn::has_room(int64_t bytes) const {
  const std::lock_guard lock(cache_.mutex_);
  int64_t room = cache_.unawaited_bytes();
  for (const auto& [rank, entry] : cache_.awaited_.order) {
    if (room >= bytes || -rank <= turn_) break;
    room += entry->block->share.bytes();
  }
  return room >= bytes;
}

BlockCache::BlockCache(Budget& budget) : budget_(budget) {
  budget_.set_reclaimer([this] {
    const std::lock_guard lock(mutex_);
    trim_forecast();
    if (Entry* victim = find_victim(Evict::kAny, 0)) return take(*victim) != nullptr;
    // Busy readers can pass a block from hand to hand for ever. Once unlisted, it dies with its present holders.
    const auto held = std::ranges::find_if(entries_, [](const auto& each) { return !each.second.loading; });
    if (held != entries_.end()) take(held->second);
    return false;
  });
}

BlockCache::~BlockCache() { budget_.set_reclaimer(nullptr); }

std::shared_ptr<const Block> BlockCache::mapped(const BlockKey& key, int64_t size, Evict evict,
                                                FunctionRef<Mapping()> map) {
  return find_or_load({.key = key}, size, evict, [&](Block& block) { block.memory = map(); });
}

std::shared_ptr<const Block> BlockCache::decoded(const BlockKey& key, int64_t size,
                                                 FunctionRef<void(std::span<std::byte>)> decode,
                                                 const Digest& edition) {
  const auto load = [&](Block& block) {
    if (!block.memory) block.memory = Mapping::anonymous(size);
    decode(block.memory.bytes());
  };
  if (auto block = find_or_load({.key = key, .edition = edition, .writable = true}, size, Evict::kAny, load)) {
    return block;
  }
  auto own = std::make_shared<Block>();
  load(*own);
  return own;
}

std::shared_ptr<Block> BlockCache::unlisted(int64_t size, Evict evict) {
  const std::lock_guard lock(mutex_);
  return make_room(size, evict, false);
}

std::shared_ptr<Block> BlockCache::allocate(int64_t size, Filling filling) {
  Lock lock(mutex_);
  std::shared_ptr<Block> block = make_room(size, Evict::kAny, true);
  lock.unlock();
  if (!block || block->memory) return block;
  if (filling == Filling::kAll) {
    block->memory = Mapping(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  }
  if (!block->memory) block->memory = Mapping::anonymous(size);
  return block;
}

void BlockCache::insert(const BlockKey& key, std::shared_ptr<Block> block, bool favoured) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = entries_.try_emplace(
      key, Entry{.key = key, .block = std::move(block), .writable = true, .loading = false, .favoured = favoured});
  if (is_new) enqueue(place->second);
}

std::shared_ptr<const Block> BlockCache::find(const BlockKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.loading) return nullptr;
  enqueue(found->second);
  return found->second.block;
}

void BlockCache::spend(const Extent& decoded) {
  if (decoded.file->is_local()) return;
  const int64_t end = decoded.offset + decoded.size;
  const std::lock_guard lock(mutex_);
  for (int64_t at = decoded.offset - decoded.offset % File::kPageBytes; at < end; at += File::kPageBytes) {
    const auto found = entries_.find(decoded.file->page_key(at / File::kPageBytes));
    if (found == entries_.end()) continue;
    const bool is_inside = at >= decoded.offset && std::min(at + File::kPageBytes, decoded.file->size()) <= end;
    found->second.spent_after = is_inside ? -1 : kEveryTurn;
    enqueue(found->second);
  }
}

bool BlockCache::contains(const BlockKey& key, const Digest& edition) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.edition == edition;
}

void BlockCache::erase(const BlockKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found != entries_.end() && !found->second.loading) take(found->second);
}

bool BlockCache::wants_more_turns() const {
  const std::lock_guard lock(mutex_);
  return forecast_.size() < kUsefulReadsForABlock * std::ssize(entries_);
}

std::shared_ptr<const Block> BlockCache::find_or_load(Entry wanted, int64_t size, Evict evict,
                                                      FunctionRef<void(Block&)> load) {
  const BlockKey key = wanted.key;
  Lock lock(mutex_);
  for (auto found = entries_.find(key); found != entries_.end(); found = entries_.find(key)) {
    Entry& entry = found->second;
    if (entry.loading) {
      if (entry.may_hang && NonBlocking::active()) return nullptr;
      loaded_.wait(lock);
    } else if (entry.edition != wanted.edition) {
      take(entry);
    } else {
      enqueue(entry);
      return entry.block;
    }
  }

  std::shared_ptr<Block> block = wanted.block = make_room(size, evict, wanted.writable);
  if (!block) return nullptr;
  wanted.may_hang = !NonBlocking::active();
  // Nobody else removes an entry that is loading.
  Entry& entry = entries_.emplace(key, std::move(wanted)).first->second;
  enqueue(entry);
  lock.unlock();
  std::exception_ptr failure;
  try {
    load(*block);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  entry.loading = false;
  loaded_.notify_all();
  if (!failure && block->memory) return block;
  take(entry);
  if (failure) std::rethrow_exception(failure);
  return nullptr;
}

int64_t BlockCache::cost_of(int64_t size) { return round_up(size, page_size()) + kBookkeepingBytes; }

std::shared_ptr<Block> BlockCache::make_room(int64_t size, Evict evict, bool writable) {
  const int64_t cost = cost_of(size);
  if (cost > budget_.unreserved()) return nullptr;
  const bool is_full = budget_.borrowed() > budget_.unreserved() / kParts * (kParts - 1);
  if (Entry* spent = writable && is_full ? find_spent(size, size) : nullptr) return take(*spent);
  // Choosing takes time under the lock, so a block that displaces many takes the rest as they come.
  constexpr int kChosenVictims = 16;
  for (int victims = 0;; ++victims) {
    if (auto share = entries_.size() < kMaxBlocks ? budget_.try_borrow(cost) : std::nullopt) {
      auto block = std::make_shared<Block>();
      block->share = std::move(*share);
      return block;
    }
    trim_forecast();
    Entry* victim = find_victim(evict, writable && victims < kChosenVictims ? size : 0);
    if (victim == nullptr) return nullptr;
    if (victim->queue == &awaited_) was_crowded_ = is_crowded_ = true;
    const bool reusable = writable && victim->writable && victim->block->memory.size() == size;
    if (std::shared_ptr<Block> block = take(*victim); reusable) return block;
  }
}

// The latest is in the processor's cache, and taking it lets a surplus grow old.
BlockCache::Entry* BlockCache::find_spent(int64_t least, int64_t most) const {
  constexpr int kFew = 256;
  Entry* smallest = nullptr;
  int seen = 0;
  for (auto place = spent_.order.rbegin(); place != spent_.order.rend() && seen < kFew && least <= most;
       ++place, ++seen) {
    const int64_t size = place->second->block->memory.size();
    if (size < least || size > most || !is_free(*place->second)) continue;
    smallest = place->second;
    most = size - 1;
  }
  return smallest;
}

// Whatever a turn names takes a decoding to get back, however small it is. So of the blocks that are needed late, this
// is the one that would hold the most memory for the longest.
BlockCache::Entry* BlockCache::dearest_awaited() {
  constexpr size_t kMost = 512;
  Entry* dearest = nullptr;
  int64_t most = 0;
  size_t left = std::min(kMost, awaited_.order.size() / 2);
  for (auto place = awaited_.order.begin(); left > 0; ++place, --left) {
    Entry& entry = *place->second;
    const int64_t cost = entry.block->share.bytes() * (awaited_.order.rbegin()->first - place->first);
    if (cost <= most || entry.favoured || !is_free(entry)) continue;
    if (std::ranges::any_of(forecast_.reads_of(entry.key), &Forecast::Read::is_firm)) continue;
    dearest = &entry;
    most = cost;
  }
  return dearest;
}

BlockCache::Entry* BlockCache::find_victim(Evict evict, int64_t reusable_size) {
  std::array queues{&spent_, &others_, &awaited_};
  const bool has_few_others = evict == Evict::kAny && awaited_.bytes > (kParts - 1) * others_.bytes;
  if (has_few_others) std::swap(queues[1], queues[2]);
  // Spent blocks are kept for the next of their size, or memory would be mapped and unmapped all the time.
  const bool keeps_spent = reusable_size > 0 && !has_few_others && !spent_.order.empty() &&
                           coarse_milliseconds() - spent_.order.begin()->second->last_used < kSpentMilliseconds;
  if (keeps_spent) std::swap(queues[0], queues[1]);
  for (const Queue* queue : queues) {
    if (Entry* victim = queue == &awaited_ && reusable_size > 0 ? dearest_awaited() : nullptr) return victim;
    if (Entry* victim = first_free(*queue, evict, reusable_size)) return victim;
  }
  return nullptr;
}

bool BlockCache::is_free(const Entry& entry) {
  if (entry.block.use_count() > 1) return false;
  // use_count() is a relaxed load; changing the count orders the last holder's work before ours.
  std::shared_ptr<Block>(entry.block).reset();
  return true;
}

// Fresh pages cost about as much as decoding into them, so one of the first few is preferred if it can be reused.
BlockCache::Entry* BlockCache::first_free(const Queue& queue, Evict evict, int64_t reusable_size) {
  constexpr int kFew = 16;
  const int64_t now = coarse_milliseconds();
  Entry* first = nullptr;
  int seen = 0;
  for (const auto& [rank, entry] : queue.order) {
    const int64_t idle = now - entry->last_used;
    if (evict == Evict::kIdle && idle < kIdleMilliseconds) break;
    const bool favoured = entry->favoured && idle < kFavourMilliseconds;
    if (favoured || !is_free(*entry)) continue;
    if (reusable_size == 0 || (entry->writable && entry->block->memory.size() == reusable_size)) return entry;
    if (first == nullptr) first = entry;
    if (++seen == kFew) break;
  }
  return first;
}

std::shared_ptr<Block> BlockCache::take(Entry& entry) {
  entry.queue->order.erase(entry.place);
  entry.queue->bytes -= entry.block->share.bytes();
  return std::move(entries_.extract(entry.key).mapped().block);
}

// Counts as a use. Entries of one rank keep the order of their arrival.
void BlockCache::enqueue(Entry& entry) {
  const std::span<const Forecast::Read> reads = forecast_.reads_of(entry.key);
  const bool is_awaited = !reads.empty() && reads.front().turn <= entry.spent_after.value_or(kEveryTurn);
  const std::optional<Forecast::Turn> turn = is_awaited ? std::optional(reads.front().turn) : std::nullopt;
  Queue* const queue = is_awaited ? &awaited_ : (entry.spent_after ? &spent_ : &others_);
  entry.last_used = coarse_milliseconds();
  if (turn && entry.queue == queue && entry.place->first == -*turn) return;
  if (entry.queue != nullptr) {
    entry.queue->order.erase(entry.place);
    entry.queue->bytes -= entry.block->share.bytes();
  }
  entry.queue = queue;
  entry.place = queue->order.emplace_hint(queue->order.end(), -turn.value_or(0), &entry);
  queue->bytes += entry.block->share.bytes();
}

void BlockCache::end_turn(Forecast::Turn turn) {
  for (const BlockKey& key : forecast_.end(turn)) {
    const auto found = entries_.find(key);
    if (found != entries_.end() && found->second.queue != &spent_) enqueue(found->second);
  }
}

int64_t BlockCache::unawaited_bytes() const {
  return budget_.unreserved() - budget_.borrowed() + others_.bytes + spent_.bytes;
}

// The forecast's memory is part of each block's cost.
void BlockCache::trim_forecast() {
  while (const auto lapsed = forecast_.opened_before(coarse_milliseconds() - kIdleMilliseconds)) end_turn(*lapsed);
  while (forecast_.size() > kSpareReads + kMaxReadsForABlock * std::ssize(entries_)) end_turn(forecast_.last());
}

}  // namespace patchfeed
