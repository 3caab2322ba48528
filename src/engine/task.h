#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "recipe/job.h"

namespace patchfeed {

// A run of a batch's rows on its way from draws to bytes. Each row is drawn once, and its reads are listed once.
// Its draws hold their subjects open, and so the volumes of its reads. Thread-safe. The job and the batch are borrowed,
// and are used only within calls.
class Task {
 public:
  Task(const Job& job, const Job::Batch& batch, int64_t first, int64_t end)
      : job_(job), batch_(batch), first_(first), end_(end) {}

  [[nodiscard]] int64_t rows() const { return end_ - first_; }

  // Adds what the rows need to `plan`, without waiting for a store. A draw may need data itself, so the plan may be
  // incomplete. Faults of the data are left for fill() to report.
  void plan(ReadPlan& plan);
  // Has the kernel start on all reads, for a thread that will wait for them itself.
  void read_ahead();
  // Writes one part of each row. It may throw NotFetched, and can then be repeated.
  void fill(const BatchLayout& layout, std::byte* slot, RowPart part, std::span<std::byte> scratch);

 private:
  struct Read {
    const Volume* volume;
    Box box;
  };

  // With a plan, false if a draw lacked something, which is added there.
  bool draw(ReadPlan* missing);
  void list_reads();

  const Job& job_;
  const Job::Batch& batch_;
  const int64_t first_;
  const int64_t end_;
  std::mutex mutex_;
  std::vector<Job::Drawn> drawn_;  // these two are constant once complete
  std::vector<Read> reads_;
  std::vector<bool> is_drawn_;
  bool is_listed_ = false;
};

}  // namespace patchfeed
