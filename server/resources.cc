#include "server/resources.h"

#include "cache/remote_files.h"

namespace patchfeed {
namespace {

void report_remote(const Storage& storage, v1::RemoteUse& use) {
  const RemoteCounters counters = storage.objects->counters();
  use.set_requests(counters.requests);
  use.set_retries(counters.retries);
  use.set_second_tries(counters.second_tries);
  use.set_bytes_fetched(counters.bytes);
  use.set_bytes_from_disk_cache(storage.remote_files->bytes_from_disk());
  use.set_latency_seconds(counters.latency_seconds);
  for (const double bound : RemoteCounters::kLatencyBounds) use.add_latency_bounds(bound);
  for (const int64_t count : counters.latencies) use.add_latency_counts(count);
}

}  // namespace

v1::Status status_of(const Resources& resources, bool details) {
  const Budget& budget = resources.storage.budget;
  const ResidentSet resident = resident_set();
  const int64_t unreserved = budget.unreserved();
  v1::Status status;
  status.set_release(release_version());
  status.set_instance(resources.instance);
  status.set_rss(resident.now);
  status.set_peak_rss(resident.peak);
  status.set_memory_budget(budget.total());
  status.set_memory_free(unreserved);
  status.set_threads(resources.workers.threads());
  resources.activity.report(status, details);
  report_remote(resources.storage, *status.mutable_remote());
  for (const Watchdog::Stuck& stuck : resources.storage.files.watchdog().stuck()) {
    v1::StuckRead& read = *status.add_stuck_reads();
    read.set_path(printable(stuck.path));
    read.set_seconds(stuck.seconds);
  }

  // The readings are moments apart, so each part is held to what the others leave.
  v1::MemoryUse& memory = *status.mutable_memory();
  const int64_t of_streams = budget.total() - unreserved - resources.base_bytes;
  memory.set_base(resources.base_bytes);
  memory.set_slots(std::min(memory.slots(), of_streams));
  memory.set_streams(of_streams - memory.slots());
  memory.set_cache(std::min(budget.borrowed(), unreserved));
  memory.set_free(unreserved - memory.cache());
  return status;
}

}  // namespace patchfeed
