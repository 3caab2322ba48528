#include "engine/lookahead.h"

#include <algorithm>

#include "cache/block_cache.h"

namespace patchfeed {
namespace {

// The forecast spans no more batches than were asked for in this time. So its turns do not lapse, and those of a slow
// stream do not outrank a fast one's by much.
constexpr int64_t kHorizon = BlockCache::kIdleMilliseconds * 2 / 5;
constexpr int64_t kMaxDepth = 1024;
constexpr int64_t kMaxForecast = 2048;
// So many tasks lie ready in any case, to ride out jitter.
constexpr int64_t kUsualSlack = 6;
// A mapped read does not tell when it waits for the disk, so one batch in this many is fetched to find out. A
// stream that is too fast to be waiting is spared some of those.
constexpr int64_t kProbeEvery = 128;
constexpr int64_t kLeastProbeMilliseconds = 1000;

}  // namespace

void Lookahead::requested(bool as_predicted, int64_t now) {
  ++batches_;
  ++batches_since_decoding_;
  if (batches_ >= probe_ + kProbeEvery && now >= probed_at_ + kLeastProbeMilliseconds) {
    probe_ = batches_;
    probed_at_ = now;
  }
  recent_.push_back(now);
  while (recent_.front() < now - kHorizon || std::ssize(recent_) > kMaxForecast) recent_.pop_front();
  // The steps between went to other replicas, or the client sought elsewhere.
  if (!as_predicted) depth_ /= 2;
}

void Lookahead::note_cold(int64_t now) {
  // Planning slows a stream of small patches by a quarter, so a stray page must not turn it on for long.
  constexpr int64_t kMillisecondsForEach = 20;
  if (batches_ > fetch_until_batch_ && now >= fetch_until_time_) cold_reads_ = 0;
  fetch_until_batch_ = batches_ + kQuietBatches;
  fetch_until_time_ = now + std::min(kHorizon, ++cold_reads_ * kMillisecondsForEach);
}

void Lookahead::fetched(bool late, int64_t now) {
  note_cold(now);
  // Where all are late, this doubles the depth with each round trip.
  if (late && tasks_ >= may_grow_at_) depth_ = std::min(kMaxDepth, depth_ + 1);
}

void Lookahead::used(int64_t bytes, int64_t slack, int64_t allowance) {
  task_bytes_ = task_bytes_ < 0 ? bytes : task_bytes_ + (bytes - task_bytes_) / 16;
  least_slack_ = std::min(least_slack_, slack);
  if (++tasks_ < round_ends_at_) return;
  // Bytes that come early take the place of decoded chunks, which matters once they are many.
  if (depth_ * task_bytes_ > allowance / 8) depth_ -= std::clamp<int64_t>(least_slack_ - kUsualSlack, 0, depth_ / 2);
  round_ends_at_ = tasks_ + 2 * depth_;
  least_slack_ = kMaxDepth;
}

void Lookahead::missed(bool evicted, int64_t now) {
  note_cold(now);
  if (!evicted || tasks_ < may_grow_at_) return;
  may_grow_at_ = tasks_ + depth_ + 1;
  depth_ = depth_ * 3 / 4;
}

bool Lookahead::fetches() const {
  return batches_ <= fetch_until_batch_ || recent_.back() < fetch_until_time_ || batches_ == probe_;
}

int64_t Lookahead::window(int64_t allowance) const {
  constexpr int64_t kFirstWindow = 4;
  return task_bytes_ < 0 ? kFirstWindow : std::max<int64_t>(1, allowance / std::max<int64_t>(1, task_bytes_));
}

}  // namespace patchfeed
