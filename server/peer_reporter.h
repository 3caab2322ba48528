#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/reporter.h"
#include "server/activity.h"
#include "server/peer.h"

namespace patchfeed {

// Tells a client how its stream's opening goes, from a thread of its own: whoever reports may be building what other
// streams wait for, and must not block on a client that has stopped reading. Nothing else may write meanwhile.
class PeerReporter final : public Reporter {
 public:
  PeerReporter(Peer& peer, const Activity& activity) : peer_(peer), activity_(activity) {}
  // Waits until the warnings are sent.
  ~PeerReporter() override;

  // Throws kUnavailable once the client has left or the daemon is stopping.
  void progress(std::string_view task, int64_t done, int64_t total) override;
  void warn(const std::string& message) override;

 private:
  void run();

  Peer& peer_;
  const Activity& activity_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::optional<v1::Progress> latest_;
  std::vector<std::string> warnings_;
  bool gone_ = false;
  bool finishing_ = false;
  std::jthread thread_{[this] { run(); }};
};

[[noreturn]] void fail_gone();

}  // namespace patchfeed
