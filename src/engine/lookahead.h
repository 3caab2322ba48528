#pragma once

#include <cstdint>
#include <deque>

namespace patchfeed {

// Decides, from what a stream's reads have met, whether to plan them and how far ahead. Times are in milliseconds.
// One thread at a time.
class Lookahead {
 public:
  // The client asks for a batch, which is or is not the one that followed the last.
  void requested(bool as_predicted, int64_t now);
  // A fetch brought something that was not in memory. It is `late` if a worker was idle for want of it.
  void fetched(bool late, int64_t now);
  // A task is done, for which this many bytes were fetched. They lay ready while `slack` other tasks were done.
  void used(int64_t bytes, int64_t slack, int64_t allowance);
  // A worker lacked bytes: `evicted` ones if they had been fetched.
  void missed(bool evicted, int64_t now);
  void decoded() { batches_since_decoding_ = 0; }

  // Whether reads go through the fetcher. Data that is in memory already is read directly.
  [[nodiscard]] bool fetches() const;
  // Whether the cache should learn which chunks will be needed.
  [[nodiscard]] bool forecasts() const { return batches_since_decoding_ < kQuietBatches; }

  // Tasks that were not asked for are fetched until this many are fetched and not yet done.
  [[nodiscard]] int64_t fetch_depth() const { return fetches() ? depth_ : 0; }
  // The batches to forecast, beyond those that were asked for.
  [[nodiscard]] int64_t forecast_depth() const { return forecasts() ? static_cast<int64_t>(recent_.size()) : 0; }
  // The tasks that may be fetched and not yet done, if they may hold `allowance` bytes.
  [[nodiscard]] int64_t window(int64_t allowance) const;
  // What is usually fetched for a task.
  [[nodiscard]] int64_t task_bytes() const { return task_bytes_ < 0 ? 0 : task_bytes_; }

 private:
  static constexpr int64_t kQuietBatches = 16;

  void note_cold(int64_t now);

  int64_t batches_ = 0;
  std::deque<int64_t> recent_;  // when batches were asked for
  int64_t batches_since_decoding_ = kQuietBatches;
  int64_t fetch_until_batch_ = 4;  // so the first few find out how the data lies
  int64_t fetch_until_time_ = 0;
  int64_t cold_reads_ = 0;  // since fetching was last turned on
  int64_t probe_ = 0;       // the last batch that was fetched only to find out
  int64_t probed_at_ = 0;
  int64_t depth_ = 0;
  int64_t tasks_ = 0;        // that were used
  int64_t may_grow_at_ = 0;  // these count tasks, since a change shows only in later ones
  int64_t round_ends_at_ = 0;
  int64_t least_slack_ = 0;  // in this round
  int64_t task_bytes_ = -1;  // a moving mean
};

}  // namespace patchfeed
