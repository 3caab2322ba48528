#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/system.h"
#include "server/access.h"
#include "server/unix_listener.h"

namespace patchfeed {

// Hands a ring's descriptor, which gRPC cannot carry, to whoever brings its one-time token. Thread-safe.
class RingExchange {
 public:
  // For clients of the Unix socket it listens beside that, so that a shared folder is all that two containers need;
  // for any others, on an abstract socket.
  RingExchange(const Addresses& addresses, std::optional<gid_t> group);
  ~RingExchange();

  // What to tell a client: empty for the socket beside the daemon's.
  [[nodiscard]] std::string abstract_name(bool over_tcp) const { return over_tcp || !beside_ ? abstract_name_ : ""; }
  // The token. The offer lapses with `ring`.
  std::string offer(std::weak_ptr<const Descriptor> ring);
  void vacate() const {
    if (beside_) beside_->vacate();
  }

 private:
  void serve();
  void answer(const Descriptor& client);

  std::optional<UnixListener> beside_;
  std::string abstract_name_;
  Descriptor abstract_;
  Descriptor stop_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Descriptor>> offers_;
  std::jthread thread_;
};

// 32 hexadecimal digits that nobody can guess.
std::string random_name();

}  // namespace patchfeed
