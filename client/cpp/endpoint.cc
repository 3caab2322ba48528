#include "client/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.h"
#include "wire/address.h"

namespace patchfeed {

std::string Endpoint::text() const {
  if (address.empty()) return "the private daemon";
  if (target == address) return "the daemon at " + address;
  return fmt::format("the daemon at {} ({})", address, target.substr(target.find(':') + 1));
}

bool has_host_name(const std::string& address) {
  const std::optional<HostPort> parts = host_and_port(address);
  in_addr number{};
  // IPv6 addresses and gRPC's own schemes go to gRPC as they are.
  return parts && parts->host.find_first_of(":/") == std::string::npos &&
         inet_pton(AF_INET, parts->host.c_str(), &number) != 1;
}

std::vector<Endpoint> resolve(const std::string& address) {
  if (!has_host_name(address)) return {{address, address}};
  const HostPort parts = *host_and_port(address);
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failure = getaddrinfo(parts.host.c_str(), nullptr, &wanted, &first); failure != 0) {
    fail(ErrorCode::kUnavailable, "{}: {}", parts.host, gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(first, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (const addrinfo* record = first; record != nullptr; record = record->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    if (getnameinfo(record->ai_addr, record->ai_addrlen, ip.data(), ip.size(), nullptr, 0, NI_NUMERICHOST) != 0)
      continue;
    Endpoint endpoint{address, record->ai_family == AF_INET6 ? fmt::format("ipv6:[{}]:{}", ip.data(), parts.port)
                                                             : fmt::format("ipv4:{}:{}", ip.data(), parts.port)};
    if (std::ranges::count(endpoints, endpoint) == 0) endpoints.push_back(std::move(endpoint));
  }
  return endpoints;
}

}  // namespace patchfeed
