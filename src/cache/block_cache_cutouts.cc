// How a crowded BlockCache keeps cutouts of chunks in place of the chunks.

#include <algorithm>

#include "base/box.h"
#include "cache/block_cache.h"
#include "cache/cutout_choice.h"

namespace patchfeed {
namespace {

// With more than this share free of what turns name, cutouts gain nothing.
constexpr double kUncrowdedShare = 0.4;

BlockKey key_of(const BlockKey& chunk, const Cutout& cutout) {
  return {Digest(chunk.owner).add(chunk.index), int64_t{cutout.first} << 32 | cutout.last};
}

// The read's turn then names the cutout, unless it has ended meanwhile.
void note_cut(Forecast& forecast, const BlockKey& chunk, const Forecast::Read& read) {
  const std::span<Forecast::Read> reads = forecast.reads_of(chunk);
  const auto same = std::ranges::find_if(
      reads, [&](const Forecast::Read& each) { return each.turn == read.turn && each.cutout == read.cutout; });
  if (same == reads.end()) return;
  same->is_cut = true;
  forecast.add(read.turn, {key_of(chunk, read.cutout)}, coarse_milliseconds());
}

}  // namespace

BlockCache::Entry* BlockCache::find_entry(const BlockKey& key, const Digest& edition) {
  const auto found = entries_.find(key);
  return found != entries_.end() && found->second.edition == edition ? &found->second : nullptr;
}

BlockCache::KeptCutout BlockCache::find_cutout(const CutoutRead& read, const Digest& edition, Suffices suffices) {
  if (!was_crowded_) return {};
  const BlockKey key = key_of(read.chunk, read.cutout);
  const std::lock_guard lock(mutex_);
  if (const Entry* entry = find_entry(key, edition)) return {read.cutout, entry->block};
  for (const Forecast::Read& other : forecast_.reads_of(read.chunk)) {
    if (!other.is_cut || !suffices(other.cutout)) continue;
    if (const Entry* entry = find_entry(key_of(read.chunk, other.cutout), edition)) return {other.cutout, entry->block};
  }
  return {};
}

bool BlockCache::keeps(const CutoutRead& read, const Digest& edition) {
  const std::lock_guard lock(mutex_);
  if (find_entry(read.chunk, edition) != nullptr) return true;
  return was_crowded_ && find_entry(key_of(read.chunk, read.cutout), edition) != nullptr;
}

void BlockCache::expect(Forecast::Turn turn, const CutoutRead& read, int64_t now) {
  Forecast::Read& noted = forecast_.add(turn, read, now);
  const auto cutout = read.is_firm && was_crowded_ ? entries_.find(key_of(read.chunk, read.cutout)) : entries_.end();
  if (cutout != entries_.end()) {
    noted.is_cut = true;
    forecast_.add(turn, {cutout->first}, now);
    return enqueue(cutout->second);
  }
  const auto whole = entries_.find(read.chunk);
  if (whole == entries_.end()) return;
  if (read.is_firm) whole->second.spent_after.reset();
  if (whole->second.queue != &spent_ || read.is_firm) enqueue(whole->second);
}

std::optional<std::vector<Forecast::Read>> BlockCache::reads_to_cut(const Entry& chunk, Forecast::Turn now) {
  const int64_t free = std::max<int64_t>(0, unawaited_bytes());
  const int64_t room = free + awaited_.bytes + 1;
  const double free_share = static_cast<double>(free) / static_cast<double>(room);
  if (free_share > kUncrowdedShare) is_crowded_ = false;
  // Where blocks are scarcer than bytes, whole chunks serve more reads.
  if (!is_crowded_ || entries_.size() > kMaxBlocks / 8 * 7) return std::nullopt;

  const int64_t horizon = forecast_.last() - now;
  std::vector<Forecast::Read> later;
  std::vector<CutoutCosts::Read> costs;
  std::optional<int64_t> unknown_wait;
  for (const Forecast::Read& read : forecast_.reads_of(chunk.key)) {
    if (read.turn <= now || (read.is_cut && find_entry(key_of(chunk.key, read.cutout), chunk.edition) != nullptr))
      continue;
    if (unknown_wait || read.cutout.bytes == 0 || later.size() == CutoutCosts::kMostReads) {
      if (read.is_firm) return std::nullopt;
      if (!unknown_wait) unknown_wait = read.turn - now;
      continue;
    }
    later.push_back(read);
    costs.push_back({read.turn - now, cost_of(read.cutout.bytes), read.is_firm});
  }
  const double turns_for_a_read = static_cast<double>(horizon) / static_cast<double>(forecast_.size());
  const int64_t bytes = chunk.block->share.bytes();
  const double worth = worth_of_decoding(room, turns_for_a_read, free_share) * effort_of(bytes, chunk.stored_bytes);
  const std::optional<size_t> count =
      cutouts_to_keep({bytes, worth, costs, unknown_wait.value_or(horizon + horizon / (std::ssize(later) + 1))});
  if (!count) return std::nullopt;
  later.resize(*count);
  return later;
}

void BlockCache::cut(const BlockKey& chunk, const Digest& edition, int64_t stored_bytes, Suffices suffices,
                     FunctionRef<void(const Cutout&, std::byte*)> copy) {
  if (!was_crowded_) return;
  Lock lock(mutex_);
  Entry* whole = find_entry(chunk, edition);
  if (whole == nullptr || whole->loading) return;
  if (stored_bytes > 0) whole->stored_bytes = stored_bytes;
  if (!is_crowded_ && !whole->spent_after) return;
  const std::span<const Forecast::Read> reads = forecast_.reads_of(chunk);
  const auto own = std::ranges::find_if(
      reads, [&](const Forecast::Read& read) { return read.cutout.bytes == 0 || suffices(read.cutout); });
  if (own == reads.end() || (whole->spent_after && own->turn <= *whole->spent_after)) return;
  const Forecast::Turn now = own->turn;
  const std::optional<std::vector<Forecast::Read>> later = reads_to_cut(*whole, now);
  // From here on, a firm read that comes with no cutout takes this back.
  whole->spent_after = later ? std::optional(now) : std::nullopt;
  enqueue(*whole);
  if (!later) return;

  const auto make = [&](const BlockKey& key, const Cutout& cutout) {
    // Fresh memory costs more than a spent block that is a little too large wastes.
    const int64_t size = round_up(cutout.bytes, page_size());
    Entry* spent = find_spent(size, size + size / 4 + page_size());
    std::shared_ptr<Block> block = spent != nullptr ? take(*spent) : nullptr;
    lock.unlock();
    if (!block) block = allocate(size, Filling::kAll);
    if (block) copy(cutout, block->memory.data());
    lock.lock();
    if (!block) return false;
    if (const auto stale = entries_.find(key); stale != entries_.end()) take(stale->second);
    entries_.emplace(
        key, Entry{.key = key, .edition = edition, .block = std::move(block), .writable = true, .loading = false});
    return true;
  };
  const bool has_all = std::ranges::all_of(*later, [&](const Forecast::Read& read) {
    const BlockKey key = key_of(chunk, read.cutout);
    if (find_entry(key, edition) == nullptr && !make(key, read.cutout)) return false;
    note_cut(forecast_, chunk, read);
    Entry& cutout = entries_.at(key);
    cutout.spent_after = kEveryTurn;
    enqueue(cutout);
    return true;
  });
  whole = find_entry(chunk, edition);
  if (has_all || whole == nullptr) return;
  whole->spent_after.reset();
  enqueue(*whole);
}

}  // namespace patchfeed
