#include "cache/forecast.h"

#include <algorithm>

namespace patchfeed {

Forecast::Turn Forecast::open(int64_t now) {
  turns_.emplace_hint(turns_.end(), next_turn_, Open{now});
  return next_turn_++;
}

Forecast::Read& Forecast::add(Turn turn, const CutoutRead& read, int64_t now) {
  Open& open = turns_[turn];
  open.since = now;
  std::vector<Read>& reads = reads_[read.chunk];
  const auto of_turn = std::ranges::equal_range(reads, turn, {}, &Read::turn);
  // The many rows of a grid would else fill the forecast with one chunk.
  constexpr size_t kMostCutouts = 4;
  auto same = std::ranges::find(of_turn, read.cutout, &Read::cutout);
  if (same == of_turn.end() && of_turn.size() > kMostCutouts) same = of_turn.end() - 1;
  if (same != of_turn.end()) {
    same->is_firm = same->is_firm || read.is_firm;
    return *same;
  }
  if (of_turn.empty()) open.keys.push_back(read.chunk);
  ++read_count_;
  return *reads.insert(of_turn.end(), {turn, of_turn.size() < kMostCutouts ? read.cutout : Cutout(), read.is_firm});
}

std::vector<BlockKey> Forecast::end(Turn turn) {
  const auto ended = turns_.extract(turn);
  if (!ended) return {};
  for (const BlockKey& key : ended.mapped().keys) {
    const auto found = reads_.find(key);
    const auto of_turn = std::ranges::equal_range(found->second, turn, {}, &Read::turn);
    read_count_ -= std::ssize(of_turn);
    found->second.erase(of_turn.begin(), of_turn.end());
    if (found->second.empty()) reads_.erase(found);
  }
  return std::move(ended.mapped().keys);
}

std::span<Forecast::Read> Forecast::reads_of(const BlockKey& key) {
  const auto found = reads_.find(key);
  return found == reads_.end() ? std::span<Read>() : found->second;
}

std::optional<Forecast::Turn> Forecast::opened_before(int64_t time) const {
  return !turns_.empty() && turns_.begin()->second.since < time ? std::optional(turns_.begin()->first) : std::nullopt;
}

}  // namespace patchfeed
