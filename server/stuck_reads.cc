#include "server/stuck_reads.h"

#include <condition_variable>
#include <set>
#include <utility>

#include "base/error.h"
#include "server/log.h"

namespace patchfeed {

std::jthread log_stuck_reads(const Watchdog& watchdog) {
  return std::jthread([&watchdog](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any pause;
    std::set<std::string> logged;
    while (!pause.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); })) {
      std::set<std::string> stuck;
      for (const Watchdog::Stuck& read : watchdog.stuck()) {
        stuck.insert(read.path);
        if (logged.erase(read.path) > 0) continue;
        log_event(Severity::kWarning, "read_stuck",
                  fmt::format("{}: has not answered for {:.0f} s; check its disk or mount", read.path, read.seconds),
                  {{"path", read.path}});
      }
      for (const std::string& path : std::exchange(logged, std::move(stuck))) {
        log_event(Severity::kInfo, "read_resumed", path + ": is no longer stuck", {{"path", path}});
      }
    }
  });
}

}  // namespace patchfeed
