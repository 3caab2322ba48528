#include "cache/huge_pages.h"

#include <sys/resource.h>

#include "cache/bus_errors.h"

namespace patchfeed {
namespace {

int64_t faults_of_this_thread() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

// The kernel does not say how large its pages are, but both ends of a huge one come with a single fault.
bool probe(const File& file, int64_t offset, const Block& mapping, int64_t start) {
  // Touching a page that is not cached would wait for the disk.
  if (offset + kHugePage > file.size() || !file.is_cached(offset) || !file.is_cached(offset + kHugePage - 1)) {
    return false;
  }
  const int64_t before = faults_of_this_thread();
  const bool whole = guard_against_bus_errors(mapping, [&] {
    const volatile std::byte* page = mapping.memory.data() + (offset - start);
    [[maybe_unused]] const std::array ends{page[0], page[kHugePage - 1]};
  });
  return whole && faults_of_this_thread() - before <= 1;
}

}  // namespace

bool HugePages::are_worth_a_look() {
  constexpr unsigned kLookEvery = 32;
  return !are_rare() || ++skipped_ % kLookEvery == 0;
}

bool HugePages::holds(const File& file, int64_t offset, const Block& mapping, int64_t start) {
  constexpr int64_t kKeepMilliseconds = 100;
  const uint64_t key = file.version().low() + offset / kHugePage;
  const int64_t now = coarse_milliseconds();
  Answer& answer = answers_[key % answers_.size()];
  if (answer.key != key || now >= answer.lapses_at) {
    answer = {key, now + kKeepMilliseconds, probe(file, offset, mapping, start)};
  } else if (answer.is_huge) {
    answer.is_huge = file.is_cached(offset);
  }
  share_ += ((answer.is_huge ? 1 : 0) - share_) / 128;
  return answer.is_huge;
}

}  // namespace patchfeed
