#include "server/tcp_listener.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "server/connections.h"
#include "wire/address.h"

namespace patchfeed {
namespace {

// One end of a connection, in the network's byte order.
struct End {
  int family = AF_UNSPEC;
  std::array<uint32_t, 4> host{};
  uint16_t port = 0;
};

// `name` is getsockname or getpeername. An IPv4 address that an IPv6 socket reports is given as IPv4.
End end_of(const Descriptor& socket, int (*name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t bytes = sizeof address;
  if (name(socket.get(), reinterpret_cast<sockaddr*>(&address), &bytes) != 0) return {};
  if (address.ss_family == AF_INET) {
    const auto& four = reinterpret_cast<const sockaddr_in&>(address);
    return {AF_INET, {four.sin_addr.s_addr}, four.sin_port};
  }
  const auto& six = reinterpret_cast<const sockaddr_in6&>(address);
  if (IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) return {AF_INET, {six.sin6_addr.s6_addr32[3]}, six.sin6_port};
  return {AF_INET6, std::to_array(six.sin6_addr.s6_addr32), six.sin6_port};
}

// Empty on failure, with errno set. Accepted connections inherit the options.
Descriptor listen_at(const addrinfo& record, uint16_t port) {
  // The port lies at the same offset in both families' addresses.
  reinterpret_cast<sockaddr_in*>(record.ai_addr)->sin_port = htons(port);
  Descriptor opened(socket(record.ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!opened) return {};
  const auto set = [&](int level, int option, int value) {
    setsockopt(opened.get(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_REUSEADDR, 1);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, kSilentPeerMilliseconds);
  if (record.ai_family == AF_INET6) set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(opened.get(), record.ai_addr, record.ai_addrlen) != 0 || listen(opened.get(), SOMAXCONN) != 0) return {};
  return opened;
}

}  // namespace

TcpListener::TcpListener(const std::string& address) {
  auto [host, port] = *host_and_port(address);
  // Either wildcard means both families, which one IPv6 socket serves where the host has IPv6.
  const bool wildcard = host == "0.0.0.0" || host == "[::]";
  const bool has_ipv6 = static_cast<bool>(Descriptor(socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  const std::string name = wildcard ? (has_ipv6 ? "::" : "0.0.0.0") : without_brackets(host);
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int failure = getaddrinfo(name.c_str(), nullptr, &wanted, &first); failure != 0) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen there: {}; give a name or address of this host", address,
         gai_strerror(failure));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(first, freeaddrinfo);
  int cause = 0;
  for (const addrinfo* record = first; record != nullptr; record = record->ai_next) {
    if (Descriptor opened = listen_at(*record, port)) {
      port = ntohs(end_of(opened, getsockname).port);
      sockets_.push_back(std::move(opened));
    } else {
      cause = errno;
    }
  }
  if (sockets_.empty()) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen there: {}; choose a free port of this host", address,
         errno_text(cause));
  }
  address_ = fmt::format("{}:{}", host, port);
}

std::string tcp_peer_name(const Descriptor& connection) {
  const End peer = end_of(connection, getpeername);
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (inet_ntop(peer.family, peer.host.data(), host.data(), host.size()) == nullptr) return "";
  return peer.family == AF_INET ? fmt::format("ipv4:{}:{}", host.data(), ntohs(peer.port))
                                : fmt::format("ipv6:[{}]:{}", host.data(), ntohs(peer.port));
}

// TCP has no SO_PEERCRED, so the kernel is asked for the socket whose ends are ours, swapped. See sock_diag(7).
std::optional<uid_t> tcp_peer_user(const Descriptor& connection) {
  const End peer = end_of(connection, getpeername);
  const End own = end_of(connection, getsockname);
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {.nlmsg_len = sizeof request, .nlmsg_type = SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST};
  request.body = {
      .sdiag_family = static_cast<uint8_t>(peer.family),
      .sdiag_protocol = IPPROTO_TCP,
      .id = {
          .idiag_sport = peer.port, .idiag_dport = own.port, .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
  std::memcpy(request.body.id.idiag_src, peer.host.data(), sizeof peer.host);
  std::memcpy(request.body.id.idiag_dst, own.host.data(), sizeof own.host);
  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &request, sizeof request, 0) != sizeof request ||
      recv(kernel.get(), &reply, sizeof reply, MSG_DONTWAIT) != sizeof reply) {
    return std::nullopt;
  }
  // A socket that has been closed is reported as root's, and a listener on the same port may stand in for it.
  const bool open = reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY && reply.body.idiag_state == TCP_ESTABLISHED &&
                    reply.body.idiag_inode != 0;
  return open ? std::optional<uid_t>(reply.body.idiag_uid) : std::nullopt;
}

}  // namespace patchfeed
