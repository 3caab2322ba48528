#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "core/system.h"

namespace patchfeed {

// Hands a ring's descriptor, which gRPC cannot carry, to whoever brings its one-time token. Thread-safe.
class RingExchange {
 public:
  // Listens beside the socket of a unix: `address`, so that a shared folder is all that two containers need; for any
  // other address, on an abstract socket.
  explicit RingExchange(const std::string& address);
  ~RingExchange();

  // Empty if it listens beside the daemon's socket.
  [[nodiscard]] const std::string& abstract_name() const { return abstract_name_; }
  // The token. The offer lapses with `ring`.
  std::string offer(std::weak_ptr<const Descriptor> ring);

 private:
  void serve();

  std::string abstract_name_;
  std::string socket_name_;
  Descriptor listener_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Descriptor>> offers_;
  std::jthread thread_;
};

}  // namespace patchfeed
