#include "store/store.h"

#include <chrono>
#include <thread>

namespace patchfeed {

void retry_transient(FunctionRef<void()> attempt) {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongestPause(2000);
  for (milliseconds pause(6);; pause *= 3) {
    try {
      return attempt();
    } catch (const TransientError&) {
      if (pause > kLongestPause) throw;
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace patchfeed
