#include "cache/forecast.h"

namespace patchfeed {

Forecast::Turn Forecast::open(int64_t now) {
  turns_.emplace_hint(turns_.end(), next_turn_, Open{now});
  return next_turn_++;
}

void Forecast::add(Turn turn, const BlockKey& key, int64_t now) {
  Open& open = turns_[turn];
  open.since = now;
  if (reads_.emplace(BlockKey::Hash()(key), turn).second) open.keys.push_back(key);
}

std::vector<BlockKey> Forecast::end(Turn turn) {
  const auto ended = turns_.extract(turn);
  if (!ended) return {};
  for (const BlockKey& key : ended.mapped().keys) reads_.erase({BlockKey::Hash()(key), turn});
  return std::move(ended.mapped().keys);
}

std::optional<Forecast::Turn> Forecast::next_read(const BlockKey& key) const {
  const size_t hash = BlockKey::Hash()(key);
  const auto next = reads_.lower_bound({hash, 0});
  return next != reads_.end() && next->first == hash ? std::optional(next->second) : std::nullopt;
}

std::optional<Forecast::Turn> Forecast::opened_before(int64_t time) const {
  return !turns_.empty() && turns_.begin()->second.since < time ? std::optional(turns_.begin()->first) : std::nullopt;
}

}  // namespace patchfeed
