#include "cache/forecast.h"

#include <algorithm>

namespace patchfeed {

Forecast::Turn Forecast::open(int64_t now) {
  turns_.emplace_hint(turns_.end(), next_turn_, Open{now});
  return next_turn_++;
}

void Forecast::add(Turn turn, const BlockKey& key, int64_t now) {
  Open& open = turns_[turn];
  open.since = now;
  std::vector<Turn>& turns = reads_[BlockKey::Hash()(key)];
  const auto place = std::ranges::lower_bound(turns, turn);
  if (place != turns.end() && *place == turn) return;
  turns.insert(place, turn);
  ++read_count_;
  open.keys.push_back(key);
}

std::vector<BlockKey> Forecast::end(Turn turn) {
  const auto ended = turns_.extract(turn);
  if (!ended) return {};
  for (const BlockKey& key : ended.mapped().keys) {
    const auto found = reads_.find(BlockKey::Hash()(key));
    found->second.erase(std::ranges::lower_bound(found->second, turn));
    if (found->second.empty()) reads_.erase(found);
    --read_count_;
  }
  return std::move(ended.mapped().keys);
}

std::optional<Forecast::Turn> Forecast::next_read(const BlockKey& key) const {
  const auto found = reads_.find(BlockKey::Hash()(key));
  return found == reads_.end() ? std::nullopt : std::optional(found->second.front());
}

std::optional<Forecast::Turn> Forecast::opened_before(int64_t time) const {
  return !turns_.empty() && turns_.begin()->second.since < time ? std::optional(turns_.begin()->first) : std::nullopt;
}

}  // namespace patchfeed
