#include "cache/prefetch.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/parallel.h"
#include "cache/remote_files.h"

namespace patchfeed {

int64_t PageRun::bytes() const { return std::min(count * File::kPageBytes, file->size() - first * File::kPageBytes); }

std::vector<PageRun> page_runs_of(std::vector<Extent> ranges) {
  std::erase_if(ranges, [](const Extent& range) { return !range.file->is_object() || range.offset < 0; });
  std::ranges::sort(ranges, {}, [](const Extent& range) { return std::pair(range.file.get(), range.offset); });
  std::vector<PageRun> runs;
  for (const Extent& range : ranges) {
    const int64_t end = range.offset + std::min(range.size, range.file->size() - range.offset);
    for (int64_t page = range.offset / File::kPageBytes; page * File::kPageBytes < end; ++page) {
      PageRun* last = runs.empty() || runs.back().file != range.file ? nullptr : &runs.back();
      if (last != nullptr && page < last->first + last->count) continue;
      if (last != nullptr && page == last->first + last->count && last->count < RemoteFiles::kPagesInRequest) {
        ++last->count;
      } else {
        runs.push_back({range.file, page, 1});
      }
    }
  }
  return runs;
}

void prefetch(FunctionRef<void(ReadPlan&)> plan) {
  // A shard, its index and its chunks take three, and a deep B-tree a few more.
  constexpr int kMostRounds = 8;
  if (NonBlocking::active()) return;
  std::vector<std::shared_ptr<const File>> held;
  std::atomic<bool> is_full = false;
  for (int round = 0; round < kMostRounds && !is_full; ++round) {
    ReadPlan needs;
    {
      const NonBlocking scope;
      needs.attempt([&] { plan(needs); });
    }
    const std::vector<PageRun> runs = page_runs_of(std::move(needs.ranges));
    const int64_t lookups = std::ssize(needs.lookups);
    const size_t held_before = held.size();
    held.resize(held_before + lookups);
    std::atomic<int64_t> bytes = 0;
    const auto count = [&](const File& file, int64_t more) {
      if ((bytes += more) > RemoteFiles::of(file).prefetch_bytes()) is_full = true;
    };
    run_in_parallel(lookups + std::ssize(runs), RemoteFiles::kRequestsAtOnce, [&](int64_t i) {
      if (is_full) return;
      if (i < lookups) {
        const std::shared_ptr<const File>& file = held[held_before + i] = needs.lookups[i].run();
        if (file && file->is_object()) count(*file, file->take_bytes_fetched_at_opening());
        return;
      }
      const PageRun& run = runs[i - lookups];
      count(*run.file, run.count * File::kPageBytes);
      run.file->load_pages(run.first, run.count);
    });
    if (needs.complete) return;
  }
}

}  // namespace patchfeed
