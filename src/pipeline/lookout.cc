#include "pipeline/lookout.h"

#include "pipeline/units.h"

namespace patchfeed {
namespace {

// The view spans no more batches than were started in this time. So notices do not lapse, and those of a slow stream
// do not outrank a fast one's by much.
constexpr int64_t kViewMilliseconds = BlockCache::kIdleMilliseconds * 2 / 5;
// Bounds the memory here, which is part of a stream's overhead.
constexpr int64_t kMaxUnitsInView = 2048;
constexpr int kBatchesAtOnce = 3;

}  // namespace

Lookout::Notices Lookout::arrive_at(const Position& position) {
  recent_starts_.push_back(coarse_milliseconds());
  while (recent_starts_.front() < recent_starts_.back() - kViewMilliseconds ||
         std::ssize(recent_starts_) > kMaxUnitsInView) {
    recent_starts_.pop_front();
  }
  // Those before it went to other replicas, or the client sought elsewhere.
  while (!coming_.empty() && coming_.front().position != position) coming_.pop_front();
  if (coming_.empty()) {
    last_ = position;
    return {};
  }
  Notices notices = std::move(coming_.front().notices);
  coming_.pop_front();
  return notices;
}

std::vector<Lookout::Errand> Lookout::look_further() {
  std::vector<Errand> errands;
  for (int i = 0; i < kBatchesAtOnce && coming_.size() < recent_starts_.size() && blocks_.wants_notices(); ++i) {
    const Position next = job_.schedule().after(last_);
    const Units units(job_.rows(next), job_.layout_at(next).bytes, threads_);
    if ((std::ssize(coming_) + 1) * units.count() > kMaxUnitsInView) break;
    Notices& notices = coming_.emplace_back(Coming{last_ = next}).notices;
    for (int64_t unit = 0; unit < units.count(); ++unit) {
      const Job::Rows rows = units[unit];
      if (rows.part.number == 0) errands.push_back({next, rows, std::make_shared<BlockCache::Notice>(blocks_)});
      notices.push_back(errands.back().notice);
    }
  }
  return errands;
}

}  // namespace patchfeed
