#include "store/watchdog.h"

#include <algorithm>
#include <memory>

#include "base/tally.h"

namespace patchfeed {

void Watchdog::watch(const std::string& path, FunctionRef<void()> call) {
  std::unique_lock lock(mutex_);
  const auto entry = calls_.insert(calls_.end(), {&path, steady_seconds()});
  lock.unlock();
  const auto end = [&](Watchdog* /*self*/) {
    lock.lock();
    calls_.erase(entry);
  };
  const std::unique_ptr<Watchdog, decltype(end)> ending(this, end);
  call();
}

std::vector<Watchdog::Stuck> Watchdog::stuck(double seconds) const {
  constexpr size_t kMostFiles = 8;
  const double now = steady_seconds();
  std::vector<Stuck> files;
  const std::lock_guard lock(mutex_);
  for (const Call& call : calls_) {
    if (now - call.began < seconds || files.size() == kMostFiles) break;
    if (std::ranges::count(files, *call.path, &Stuck::path) == 0) files.push_back({*call.path, now - call.began});
  }
  return files;
}

}  // namespace patchfeed
