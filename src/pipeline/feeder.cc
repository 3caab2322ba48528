#include "pipeline/feeder.h"

#include <sys/resource.h>

#include "patchfeed/error.h"

namespace patchfeed {
namespace {

// Enough output that a unit's overhead vanishes, and little enough that workers end a batch together.
constexpr int64_t kUnitBytes = 512 * kKiB;
constexpr int kQuietBatchesToStop = 16;

}  // namespace

// Advice about pages that are already cached costs a system call for each span and gains nothing.
bool Feeder::disk_is_in_use() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const int64_t reads = usage.ru_inblock + usage.ru_majflt;
  quiet_batches_ = std::exchange(disk_reads_, reads) == reads ? std::min(quiet_batches_ + 1, kQuietBatchesToStop) : 0;
  return quiet_batches_ < kQuietBatchesToStop;
}

std::future<void> Feeder::start(const Position& position, const BatchLayout& layout, std::byte* slot) {
  if (disk_is_in_use()) {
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
    if (!cancelled_)
      job_.fill(position, layout, slot, {first, std::min(rows, first + rows_per_unit), {unit % parts, parts}});
  });
}

}  // namespace patchfeed
