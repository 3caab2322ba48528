#pragma once

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "formats/helper_socket.h"

// What a helper program does for itself; see HelperProcess.
namespace patchfeed {

// Greets with `protocol`. False, with `usage` printed, if it was not started by patchfeed.
inline bool start_helper(int64_t protocol, int sockets, const char* usage) {
  if (!send_message(helper_socket(0), protocol)) {
    std::fputs(usage, stderr);
    return false;
  }
  // It must not keep a trainer's pipes and files open.
  std::vector<int> inherited;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error))
    inherited.push_back(std::stoi(entry.path().filename()));
  for (const int descriptor : inherited) {
    if (descriptor >= helper_socket(sockets)) close(descriptor);
  }
  // A core dump would hold a patient's data.
  prctl(PR_SET_DUMPABLE, 0);
  return true;
}

// From now on. The time is the processor's, so a busy machine does not end it; the signal's default action does.
inline void limit_helper([[maybe_unused]] int64_t bytes, int64_t seconds) {
#ifndef PATCHFEED_SANITIZED
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(bytes, limit.rlim_max);
  setrlimit(RLIMIT_DATA, &limit);
#endif
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace patchfeed
