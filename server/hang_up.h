#pragma once

#include <thread>

#include "base/system.h"

namespace patchfeed {

// While it lives, it shuts a Unix connection down once the process that made it has ended. A trainer's forked
// children keep the socket open, and would keep its slots from the trainer that replaces it. It does nothing where
// that process cannot be seen, as in another container, whose processes end together.
class HangUpOnExit {
 public:
  // `socket` is gRPC's, which may close it at any time.
  explicit HangUpOnExit(int socket);
  ~HangUpOnExit();

 private:
  Descriptor stop_;
  std::jthread thread_;
};

}  // namespace patchfeed
