#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "pipeline/job.h"

namespace patchfeed {

// Gives the block cache notice of a stream's coming batches, so that it keeps the decoded chunks that are needed
// soonest. One thread only.
class Lookout {
 public:
  using Notice = std::shared_ptr<const BlockCache::Notice>;
  // One for each of a batch's units of work, which share it where they share a row.
  using Notices = std::vector<Notice>;
  // Rows whose reads `notice` has yet to learn. That is a worker's task, since a draw may read data.
  struct Errand {
    Position position;
    Job::Rows rows;
    Notice notice;
  };

  Lookout(const Job& job, BlockCache& blocks, int threads) : job_(job), blocks_(blocks), threads_(threads) {}

  // The batch starts now. Returns its notices, or none if it was not foreseen.
  Notices arrive_at(const Position& position);
  // Extends the view beyond that batch, by a little more than it used up.
  std::vector<Errand> look_further();

 private:
  struct Coming {
    Position position;
    Notices notices;
  };

  const Job& job_;
  BlockCache& blocks_;
  int threads_;
  Position last_;  // the furthest batch that was started or foreseen
  std::deque<Coming> coming_;
  std::deque<int64_t> recent_starts_;
};

}  // namespace patchfeed
