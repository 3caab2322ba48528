#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/system.h"

namespace patchfeed {

// The listening sockets of one HOST:PORT: one for each of the host's addresses.
class TcpListener {
 public:
  // Throws kUnavailable.
  explicit TcpListener(const std::string& address);

  // With the chosen port in place of port 0.
  [[nodiscard]] const std::string& address() const { return address_; }
  // None of them blocks.
  [[nodiscard]] const std::vector<Descriptor>& sockets() const { return sockets_; }

 private:
  std::string address_;
  std::vector<Descriptor> sockets_;
};

// The other end of an accepted connection, as "ipv4:127.0.0.1:5000" or "ipv6:[::1]:5000". Empty if it has gone.
std::string tcp_peer_name(const Descriptor& connection);
// Who made the socket at the other end. None unless that socket is on this host and still open.
std::optional<uid_t> tcp_peer_user(const Descriptor& connection);

}  // namespace patchfeed
