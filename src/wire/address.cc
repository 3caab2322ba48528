#include "wire/address.h"

#include <arpa/inet.h>

#include <sstream>

#include "base/number.h"

namespace patchfeed {

std::optional<HostPort> host_and_port(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || colon == 0 || address.starts_with("unix:")) return std::nullopt;
  HostPort parts{address.substr(0, colon)};
  const auto port = parse_number<decltype(parts.port)>(address.substr(colon + 1));
  if (!port) return std::nullopt;
  parts.port = *port;
  return parts;
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24U == 127;
  return host == "localhost" || host == "[::1]";
}

std::string without_brackets(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

std::vector<std::string> split_addresses(const std::string& list) {
  std::vector<std::string> addresses;
  std::istringstream parts(list);
  for (std::string part; std::getline(parts, part, ',');) {
    if (const size_t first = part.find_first_not_of(' '); first != std::string::npos) {
      addresses.push_back(part.substr(first));
    }
  }
  return addresses;
}

}  // namespace patchfeed
