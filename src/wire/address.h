#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace patchfeed {

struct HostPort {
  std::string host;  // an IPv6 one keeps its brackets
  uint16_t port = 0;
};
// Empty unless `address` is HOST:PORT.
std::optional<HostPort> host_and_port(const std::string& address);
bool is_loopback(const std::string& host);
// As getaddrinfo takes it.
std::string without_brackets(const std::string& host);

// Cuts at commas, which gRPC allows in no single address.
std::vector<std::string> split_addresses(const std::string& list);

}  // namespace patchfeed
