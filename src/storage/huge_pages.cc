#include "storage/huge_pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>

#include "storage/bus_errors.h"

namespace patchfeed {
namespace {

// Linux's numbers, which older headers lack.
constexpr int kCachestatCall = 451;
constexpr int kCollapse = 25;

// A pause is this many times as long as the attempt before it. One follows a failure, which bounds the cost where no
// attempt can succeed, and one follows merging, which copies the pages and takes many times as long as the read.
constexpr int kPauseAfterFailure = 16;
constexpr int kPauseAfterMerging = 1;
// A longer one was held up by something else.
constexpr std::chrono::milliseconds kLongestAttempt(5);

// Merging reads what is missing from the disk, and writes what is dirty. Also false before Linux 6.5, and for a file
// that we neither own nor may write.
bool is_cheap_to_merge(const Descriptor& file, int64_t offset) {
  const struct { int64_t offset, length; } range{offset, HugePageMapper::kPageBytes};
  struct {
    int64_t cached, dirty, in_writeback, evicted, recently_evicted;
  } pages{};
  return syscall(kCachestatCall, file.get(), &range, &pages, 0) == 0 &&
         pages.cached * page_size() >= range.length / 8 * 7 && pages.dirty == 0 && pages.in_writeback == 0;
}

int64_t faults_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// The kernel does not say how large its pages are, but both ends of a huge one come with a single fault.
int64_t count_split_pages(const Block& block) {
  constexpr int64_t kPage = HugePageMapper::kPageBytes;
  const int64_t pages = block.memory.size() / kPage;
  const int64_t before = faults_of_this_thread();
  const bool whole = guard_against_bus_errors(block, [&] {
    const volatile std::byte* page = block.memory.data();
    for (int64_t i = 0; i < pages; ++i, page += kPage) {
      [[maybe_unused]] const std::array ends{page[0], page[kPage - 1]};
    }
  });
  return whole ? faults_of_this_thread() - before - pages : pages;
}

}  // namespace

std::shared_ptr<const Block> HugePageMapper::map(const Descriptor& file, int64_t offset, int64_t length) {
  const Clock::time_point start = Clock::now();
  if (start < paused_until_.load(std::memory_order_relaxed)) return nullptr;
  if (auto block = try_to_map(file, offset, length)) return block;
  const auto spent = std::min<Clock::duration>(Clock::now() - start, kLongestAttempt);
  paused_until_.store(Clock::now() + kPauseAfterFailure * spent, std::memory_order_relaxed);
  return nullptr;
}

std::shared_ptr<const Block> HugePageMapper::try_to_map(const Descriptor& file, int64_t offset, int64_t length) {
  for (int64_t page = offset; page < offset + length; page += kPageBytes) {
    if (!is_cheap_to_merge(file, page)) return nullptr;
  }
  const std::shared_ptr<Block> block = blocks_.unlisted(length);
  if (!block) return nullptr;
  block->memory = Mapping(length, PROT_READ, MAP_SHARED, file.get(), offset);
  if (!block->memory) return nullptr;
  const int64_t split = count_split_pages(*block);
  const bool worthwhile = split <= 0 || merge_if_due(block->memory) || split <= length / kPageBytes / 4;
  return worthwhile && !block->faulted ? block : nullptr;
}

bool HugePageMapper::merge_if_due(const Mapping& mapping) {
  const std::unique_lock lock(merging_, std::try_to_lock);
  const Clock::time_point start = Clock::now();
  if (!lock || start < next_merge_) return false;
  const bool merged = madvise(mapping.data(), mapping.size(), kCollapse) == 0;
  const Clock::time_point end = Clock::now();
  next_merge_ = end + kPauseAfterMerging * (end - start);
  return merged;
}

}  // namespace patchfeed
