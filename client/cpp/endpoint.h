#pragma once

#include <string>
#include <vector>

namespace patchfeed {

// One place where a daemon may listen.
struct Endpoint {
  std::string address;  // as the user gave it; empty for a private daemon
  std::string target;   // for gRPC; a name is replaced by one of its IP addresses

  // "the daemon at feed:7070 (10.0.0.7:7070)"
  [[nodiscard]] std::string text() const;
  bool operator==(const Endpoint&) const = default;
};

// Whether what `address` stands for can change.
bool has_host_name(const std::string& address);
// Of one address. May block on DNS. Throws kUnavailable if the name has no address.
std::vector<Endpoint> resolve(const std::string& address);

}  // namespace patchfeed
