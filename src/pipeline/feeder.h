#pragma once

#include <atomic>
#include <future>
#include <mutex>

#include "core/tally.h"
#include "pipeline/lookout.h"
#include "pipeline/workers.h"

namespace patchfeed {

// Where the workers' time went.
struct Effort {
  Tally tally;
  double disk_seconds = 0;  // blocked, while the disk was in use
  double transform_seconds = 0;
  double copy_seconds = 0;
};

// Spreads one stream's batches over the workers, reading ahead while the disk is in use, and looking
// further ahead while decoding is much of the work.
class Feeder {
 public:
  Feeder(const Job& job, Workers& workers, BlockCache& blocks)
      : job_(job), workers_(workers), lookout_(job, blocks, workers.threads()) {}

  // Starts to fill `slot`, and may block on read-ahead; call it from one thread, and not a worker. The feeder, the
  // job and the slot must outlive the future's end.
  std::future<void> start(const Position& position, const BatchLayout& layout, std::byte* slot);
  // Makes started batches end soon, unfinished. Thread-safe.
  void cancel() { cancelled_ = true; }
  // Since the last call. Thread-safe.
  Effort take_effort();

 private:
  bool disk_is_in_use();
  bool decodes_much();
  void measure(bool disk_in_use, FunctionRef<void()> work);

  const Job& job_;
  Workers& workers_;
  Lookout lookout_;
  std::atomic<bool> cancelled_ = false;
  int64_t disk_reads_ = -1;
  int quiet_batches_ = 0;
  std::mutex effort_mutex_;
  Effort effort_;
  // Of the last second or so of the workers' time.
  double recent_seconds_ = 0;
  double recent_decode_seconds_ = 0;
};

}  // namespace patchfeed
