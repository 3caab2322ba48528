#include "base/tally.h"

#include <ctime>

namespace patchfeed {
namespace {

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Tally& thread_tally() {
  thread_local Tally tally;
  return tally;
}

double thread_cpu_seconds() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }
double steady_seconds() { return seconds_on(CLOCK_MONOTONIC); }

}  // namespace patchfeed
