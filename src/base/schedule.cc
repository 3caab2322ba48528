#include "base/schedule.h"

#include "base/box.h"

namespace patchfeed {

int64_t Schedule::steps(int64_t restored) const {
  const int64_t left = samples - restored;
  return last_batch == LastBatch::kDrop ? left / (batch * world) : ceil_div(left, batch * world);
}

int64_t Schedule::first_index(const Position& position) const {
  return position.restored + (position.step * world + rank) * batch;
}

int64_t Schedule::rows(const Position& position) const {
  return last_batch == LastBatch::kShort ? std::min(batch, samples - first_index(position)) : batch;
}

int64_t Schedule::consumed(const Position& position) const {
  return std::min(samples, position.restored + position.step * world * batch);
}

Position Schedule::after(const Position& position) const {
  if (position.step + 1 < steps(position.restored)) return {position.epoch, position.restored, position.step + 1};
  // A client may name any epoch.
  return {position.epoch == INT64_MAX ? 0 : position.epoch + 1, 0, 0};
}

}  // namespace patchfeed
