#include "pipeline/feeder.h"

#include <sys/resource.h>

#include "pipeline/units.h"

namespace patchfeed {
namespace {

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

bool Feeder::decodes_much() {
  const std::lock_guard lock(effort_mutex_);
  return recent_decode_seconds_ > recent_seconds_ / 8;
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
  const double fading = 1 / (1 + cpu);
  recent_seconds_ = recent_seconds_ * fading + cpu;
  recent_decode_seconds_ = recent_decode_seconds_ * fading + tally.decode_seconds;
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
  const int64_t rows = job_.rows(position);
  const bool disk_in_use = disk_is_in_use();
  if (disk_in_use) job_.foresee(position, {0, rows}, std::mem_fn(&Volume::read_ahead));
  const Units units(rows, layout.bytes, workers_.threads());
  Lookout::Notices notices = lookout_.arrive_at(position);
  std::vector<Lookout::Errand> errands = decodes_much() ? lookout_.look_further() : std::vector<Lookout::Errand>();
  const int64_t first_fill = std::ssize(errands);
  // A unit lets go of its own notice, so that none outlives the future.
  auto run = [=, this, notices = std::move(notices), errands = std::move(errands)](int64_t number) mutable {
    if (number < first_fill) {
      const Lookout::Errand errand = std::move(errands[number]);
      if (cancelled_) return;
      return job_.foresee(errand.position, errand.rows,
                          [&](const Volume& volume, const Box& box) { volume.give_notice(box, *errand.notice); });
    }
    const int64_t unit = number - first_fill;
    const Lookout::Notice notice = notices.empty() ? nullptr : std::move(notices[unit]);
    if (!cancelled_) measure(disk_in_use, [&] { job_.fill(position, layout, slot, units[unit]); });
  };
  return workers_.submit(first_fill + units.count(), std::move(run));
}

}  // namespace patchfeed
