#include "storage/block_cache.h"

#include "core/box.h"

namespace patchfeed {
namespace {

// Each block can be a mapping of its own, and Linux allows 65,530 by default.
constexpr size_t kMaxBlocks = 40'000;
constexpr int64_t kBookkeepingBytes = 512;
constexpr int64_t kIdleMilliseconds = 5000;

}  // namespace

BlockCache::BlockCache(Budget& budget) : budget_(budget) {
  budget_.set_reclaimer([this] {
    const std::lock_guard lock(mutex_);
    if (take_victim(Evict::kAny)) return true;
    // Busy readers can pass a block from hand to hand for ever. Once unlisted, it dies with its present holders.
    const auto held = std::ranges::find(entries_, false, &Entry::loading);
    if (held != entries_.end()) {
      by_key_.erase(held->key);
      entries_.erase(held);
    }
    return false;
  });
}

BlockCache::~BlockCache() { budget_.set_reclaimer(nullptr); }

std::shared_ptr<const Block> BlockCache::mapped(const BlockKey& key, int64_t size, Evict evict,
                                                FunctionRef<Mapping()> map) {
  return find_or_load(key, size, evict, false, [&](Block& block) { block.memory = map(); });
}

std::shared_ptr<const Block> BlockCache::decoded(const BlockKey& key, int64_t size,
                                                 FunctionRef<void(std::span<std::byte>)> decode) {
  const auto load = [&](Block& block) {
    if (!block.memory) block.memory = Mapping::anonymous(size);
    decode(block.memory.bytes());
  };
  if (auto block = find_or_load(key, size, Evict::kAny, true, load)) return block;
  auto own = std::make_shared<Block>();
  load(*own);
  return own;
}

std::shared_ptr<Block> BlockCache::unlisted(int64_t size) {
  const std::lock_guard lock(mutex_);
  return make_room(size, Evict::kIdle, false);
}

bool BlockCache::contains(const BlockKey& key) const {
  const std::lock_guard lock(mutex_);
  return by_key_.contains(key);
}

void BlockCache::erase(const BlockKey& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end() || found->second->loading) return;
  entries_.erase(found->second);
  by_key_.erase(found);
}

std::shared_ptr<const Block> BlockCache::find_or_load(const BlockKey& key, int64_t size, Evict evict, bool writable,
                                                      FunctionRef<void(Block&)> load) {
  Lock lock(mutex_);
  for (auto found = by_key_.find(key); found != by_key_.end(); found = by_key_.find(key)) {
    if (found->second->loading) {
      loaded_.wait(lock);
      continue;
    }
    entries_.splice(entries_.end(), entries_, found->second);
    found->second->last_used = coarse_milliseconds();
    return found->second->block;
  }

  std::shared_ptr<Block> block = make_room(size, evict, writable);
  if (!block) return nullptr;
  const auto entry = entries_.insert(entries_.end(), {key, block, true, writable, coarse_milliseconds()});
  by_key_.emplace(key, entry);
  lock.unlock();
  std::exception_ptr failure;
  try {
    load(*block);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  entry->loading = false;
  loaded_.notify_all();
  if (!failure && block->memory) return block;
  entries_.erase(entry);
  by_key_.erase(key);
  if (failure) std::rethrow_exception(failure);
  return nullptr;
}

std::shared_ptr<Block> BlockCache::make_room(int64_t size, Evict evict, bool writable) {
  const int64_t cost = round_up(size, page_size()) + kBookkeepingBytes;
  if (cost > budget_.unreserved()) return nullptr;
  while (true) {
    if (auto share = entries_.size() < kMaxBlocks ? budget_.try_borrow(cost) : std::nullopt) {
      auto block = std::make_shared<Block>();
      block->share = std::move(*share);
      return block;
    }
    if (auto block = writable ? take_reusable(size) : nullptr) return block;
    if (!take_victim(evict)) return nullptr;
  }
}

// Fresh pages cost about as much as decoding into them, so any old block of the right size is the best victim.
std::shared_ptr<Block> BlockCache::take_reusable(int64_t size) {
  constexpr int kOldest = 16;
  auto entry = entries_.begin();
  for (int i = 0; i < kOldest && entry != entries_.end(); ++i, ++entry) {
    if (!entry->writable || entry->block.use_count() > 1 || entry->loading) continue;
    if (entry->block->memory.size() == size) return take(entry).block;
  }
  return nullptr;
}

std::optional<BlockCache::Entry> BlockCache::take_victim(Evict evict) {
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (evict == Evict::kIdle && coarse_milliseconds() - entry->last_used < kIdleMilliseconds) break;
    if (entry->block.use_count() == 1) return take(entry);
  }
  return std::nullopt;
}

BlockCache::Entry BlockCache::take(std::list<Entry>::iterator entry) {
  // use_count() is a relaxed load; changing the count orders the last holder's reads before our reuse.
  std::shared_ptr<Block>(entry->block).reset();
  Entry victim = std::move(*entry);
  by_key_.erase(victim.key);
  entries_.erase(entry);
  return victim;
}

}  // namespace patchfeed
