#include "wire/address.h"

#include <arpa/inet.h>

#include <charconv>
#include <sstream>

namespace patchfeed {

std::optional<HostPort> host_and_port(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || colon == 0 || address.starts_with("unix:")) return std::nullopt;
  HostPort parts{address.substr(0, colon)};
  const char* last = address.data() + address.size();
  const auto parsed = std::from_chars(address.data() + colon + 1, last, parts.port);
  if (parsed.ec != std::errc() || parsed.ptr != last) return std::nullopt;
  return parts;
}

bool is_loopback(const std::string& host) {
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24U == 127;
  return host == "localhost" || host == "[::1]";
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
