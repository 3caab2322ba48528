#include "pipeline/feeder.h"

#include <sys/resource.h>

#include "patchfeed/error.h"

namespace patchfeed {
namespace {

// Enough output that a unit's overhead vanishes, and little enough that workers end a batch together.
constexpr int64_t kUnitBytes = 512 * kKiB;
constexpr int kQuietBatchesToStop = 16;

int64_t times_blocked() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

}  // namespace

// Advice about pages that are already cached costs a system call for each span and gains nothing.
bool Feeder::disk_is_in_use() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const int64_t reads = usage.ru_inblock + usage.ru_majflt;
  quiet_batches_ = std::exchange(disk_reads_, reads) == reads ? std::min(quiet_batches_ + 1, kQuietBatchesToStop) : 0;
  return quiet_batches_ < kQuietBatchesToStop;
}

void Feeder::measure(bool disk_in_use, FunctionRef<void()> work) {
  Tally& tally = thread_tally() = {};
  const int64_t blocked_before = disk_in_use ? times_blocked() : 0;
  const double began = steady_seconds();
  const double cpu_before = thread_cpu_seconds();
  work();
  const double cpu = thread_cpu_seconds() - cpu_before;
  // Time off the processor is the disk's only if the thread gave it up, rather than lost it to another.
  const bool blocked = disk_in_use && times_blocked() > blocked_before;
  const double disk = blocked ? std::max(0.0, steady_seconds() - began - cpu) : 0;

  const std::lock_guard lock(effort_mutex_);
  effort_.disk_seconds += disk;
  (job_.composes() ? effort_.transform_seconds : effort_.copy_seconds) += std::max(0.0, cpu - tally.decode_seconds);
  effort_.tally.decode_seconds += tally.decode_seconds;
  effort_.tally.chunks_from_memory += tally.chunks_from_memory;
  effort_.tally.chunks_from_disk_cache += tally.chunks_from_disk_cache;
  effort_.tally.chunks_decoded += tally.chunks_decoded;
}

Effort Feeder::take_effort() {
  const std::lock_guard lock(effort_mutex_);
  return std::exchange(effort_, {});
}

std::future<void> Feeder::start(const Position& position, const BatchLayout& layout, std::byte* slot) {
  const bool disk_in_use = disk_is_in_use();
  if (disk_in_use) {
    try {
      job_.read_ahead(position);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the real read meets the same fault, and reports it
    }
  }
  const int64_t rows = job_.rows(position);
  const int64_t row_bytes = layout.bytes / rows;
  const int64_t rows_per_unit = std::clamp<int64_t>(kUnitBytes / row_bytes, 1, ceil_div(rows, workers_.threads()));
  const int64_t parts = std::max<int64_t>(1, std::min(ceil_div(workers_.threads(), rows), row_bytes / kUnitBytes));
  return workers_.submit(ceil_div(rows, rows_per_unit) * parts, [=, this](int64_t unit) {
    const int64_t first = unit / parts * rows_per_unit;
    if (cancelled_) return;
    measure(disk_in_use, [&] {
      job_.fill(position, layout, slot, {first, std::min(rows, first + rows_per_unit), {unit % parts, parts}});
    });
  });
}

}  // namespace patchfeed
