#include "cache/fetcher.h"

#include <algorithm>
#include <tuple>

#include "base/box.h"
#include "base/text.h"

namespace patchfeed {
namespace {

// A longer run is cut, so that its parts come side by side.
constexpr int64_t kMaxPagesInRead = 2 * kMiB / File::kPageBytes;

// In order, within their files, and joined where they touch the same or neighbouring pages.
std::vector<Extent> merged(std::vector<Extent> ranges) {
  std::ranges::sort(ranges, {}, [](const Extent& range) { return std::pair(range.file.get(), range.offset); });
  std::vector<Extent> runs;
  for (Extent& range : ranges) {
    const int64_t page = range.file->is_local() ? page_size() : File::kPageBytes;
    if (range.offset < 0 || range.offset >= range.file->size() || range.size <= 0) continue;
    const int64_t end = range.offset + std::min(range.size, range.file->size() - range.offset);
    const int64_t first = range.offset - range.offset % page;
    if (runs.empty() || runs.back().file != range.file ||
        round_up(runs.back().offset + runs.back().size, page) < first) {
      runs.push_back({std::move(range.file), first, 0});
    }
    runs.back().size = std::max(runs.back().size, end - runs.back().offset);
  }
  return runs;
}

std::exception_ptr failure_of(FunctionRef<void()> work) {
  try {
    work();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }
}

// The request that finds an object brings its first pages, which must not be evicted before the plan is made again.
int64_t keep_first_pages(const File& file, const BlockCache::Turn& turn) {
  const int64_t bytes = file.take_bytes_fetched_at_opening();
  std::vector<BlockKey> pages;
  for (int64_t at = 0; at < bytes; at += File::kPageBytes) pages.push_back(file.page_key(at / File::kPageBytes));
  if (!pages.empty()) turn.add(pages);
  return bytes;
}

}  // namespace

// Each of its tasks holds it, and the last to let go reports the result.
struct Fetcher::Request {
  explicit Request(std::function<void(Result)> report) : done(std::move(report)) {}
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request() { done(std::move(result)); }

  void add(int64_t bytes, const std::exception_ptr& failure = nullptr, std::shared_ptr<const File> file = nullptr) {
    const std::lock_guard lock(mutex);
    result.bytes += bytes;
    if (failure && !result.failure) result.failure = failure;
    if (file) result.files.push_back(std::move(file));
  }

  int64_t bytes() {
    const std::lock_guard lock(mutex);
    return result.bytes;
  }

  std::function<void(Result)> done;
  std::mutex mutex;
  Result result;
};

Fetcher::~Fetcher() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return tasks_ == 0; });
}

int64_t Fetcher::allowance() const { return budget_.unreserved() / 2 / std::max<int64_t>(1, streams_.use_count() - 1); }

void Fetcher::post(uint64_t mount, int64_t order, std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    ++tasks_;
  }
  files_.threads().post(mount, order, [this, own = std::move(task)]() mutable {
    std::exchange(own, nullptr)();
    const std::lock_guard lock(mutex_);
    if (--tasks_ == 0) idle_.notify_all();
  });
}

void Fetcher::fetch(ReadPlan plan, const BlockCache::Turn& turn, std::function<void(Result)> done) {
  const auto request = std::make_shared<Request>(std::move(done));
  request->result.files = std::move(plan.held);
  std::vector<Extent> ranges = merged(std::move(plan.ranges));
  int64_t remote_bytes = 0;
  for (const Extent& range : ranges)
    remote_bytes += range.file->is_local() ? 0 : round_up(range.size, File::kPageBytes);
  if (remote_bytes > budget_.unreserved() / 2) {
    request->result.too_large = true;
    return;
  }
  for (const Extent& range : ranges) {
    if (range.file->is_local()) continue;
    std::vector<std::shared_ptr<const File>>& files = request->result.files;
    if (files.empty() || files.back() != range.file) files.push_back(range.file);
    for (int64_t at = range.offset; at < range.offset + range.size; at += File::kPageBytes) {
      plan.blocks.push_back(range.file->page_key(at / File::kPageBytes));
    }
  }
  turn.add(plan.blocks, plan.cutouts);
  for (ReadPlan::Lookup& lookup : plan.lookups) {
    post(lookup.mount, turn.number(), [request, &turn, run = std::move(lookup.run)] {
      std::shared_ptr<const File> file;
      const std::exception_ptr failure = failure_of([&] { file = run(); });
      const int64_t bytes = file ? keep_first_pages(*file, turn) : 0;
      request->add(bytes, failure, std::move(file));
    });
  }
  // The next plan names these pages again. If it waited for them first, its own would take a second round trip.
  const bool waits_for_pages = plan.complete || plan.lookups.empty();
  const auto pages = waits_for_pages ? request : std::make_shared<Request>([](const Result&) {});
  for (const Extent& range : ranges) {
    if (!range.file->is_local()) fetch_remote(range, turn.number(), pages);
  }
  if (!waits_for_pages) request->add(pages->bytes());
  std::erase_if(ranges, [](const Extent& range) { return !range.file->is_local(); });
  if (!ranges.empty()) fetch_local(std::move(ranges), turn.number(), request);
}

// The kernel reads all ranges side by side, so one thread advises and then waits.
void Fetcher::fetch_local(std::vector<Extent> ranges, int64_t order, const std::shared_ptr<Request>& request) {
  const uint64_t mount = ranges.front().file->mount();
  post(mount, order, [request, all = std::move(ranges)] {
    int64_t bytes = 0;
    const std::exception_ptr failure = failure_of([&] {
      std::vector<const Extent*> cold;
      for (const Extent& range : all) {
        // Asking about a page starts to read it alone, so once the disk is known to be in use the advice comes first.
        const bool advised = !cold.empty();
        if (advised) range.file->will_need(range.offset, range.size);
        if (!range.file->is_cached(range.offset + range.size - 1)) cold.push_back(&range);
        if (!advised) range.file->will_need(range.offset, range.size);
      }
      for (const Extent* range : cold) {
        std::byte last{};
        range->file->read_and_keep(range->offset + range->size - 1, {&last, 1});
        bytes += range->size;
      }
    });
    request->add(bytes, failure);
  });
}

void Fetcher::fetch_remote(const Extent& range, int64_t order, const std::shared_ptr<Request>& request) {
  std::vector<std::pair<int64_t, int64_t>> runs;
  int64_t bytes = 0;
  {
    const std::lock_guard lock(mutex_);
    for (int64_t page = range.offset / File::kPageBytes; page * File::kPageBytes < range.offset + range.size; ++page) {
      const BlockKey key = range.file->page_key(page);
      if (blocks_.contains(key)) continue;
      Requests& waiting = pages_under_way_[key];
      waiting.push_back(request);
      if (waiting.size() > 1) continue;
      if (runs.empty() || runs.back().first + runs.back().second != page || runs.back().second == kMaxPagesInRead) {
        runs.emplace_back(page, 0);
      }
      ++runs.back().second;
      bytes += File::kPageBytes;
    }
  }
  request->add(bytes);
  for (const auto& [first, count] : runs) load(range.file, first, count, order);
}

void Fetcher::load(const std::shared_ptr<const File>& file, int64_t first, int64_t count, int64_t order) {
  post(file->mount(), order, [=, this] {
    const std::exception_ptr failure = failure_of([&] { file->load_pages(first, count); });
    Requests served;
    {
      const std::lock_guard lock(mutex_);
      for (int64_t page = first; page < first + count; ++page) {
        const auto waiting = pages_under_way_.extract(file->page_key(page));
        std::ranges::move(waiting.mapped(), std::back_inserter(served));
      }
    }
    for (const auto& request : failure ? served : Requests()) request->add(0, failure);
  });
}

}  // namespace patchfeed
