#include "wire/ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

template <typename BindOrConnect>
Descriptor unix_socket(const std::string& name, BindOrConnect attach) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (name.size() >= sizeof address.sun_path) {
    errno = ENAMETOOLONG;
    return {};
  }
  name.copy(address.sun_path, name.size());
  Descriptor opened(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  return opened && attach(opened, reinterpret_cast<const sockaddr*>(&address), length) ? std::move(opened)
                                                                                       : Descriptor();
}

// One byte of data, with room for one descriptor.
struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Descriptor create_ring(int64_t bytes) {
  Descriptor ring(memfd_create("patchfeed-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!ring || ftruncate(ring.get(), bytes) != 0 || fcntl(ring.get(), F_ADD_SEALS, kSeals) != 0) {
    fail(ErrorCode::kResources, "cannot create a ring of {}: {}; check ulimit -n and -f", bytes_text(bytes),
         errno_text());
  }
  return ring;
}

Mapping map_ring(const Descriptor& ring, int64_t bytes) {
  struct stat status {};
  if (fstat(ring.get(), &status) != 0 || status.st_size != bytes ||
      (fcntl(ring.get(), F_GET_SEALS) & kSeals) != kSeals) {
    fail(ErrorCode::kInternal, "the daemon's ring is not what it announced; use the same release at both ends");
  }
  Mapping mapping(bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, ring.get(), 0);
  if (!mapping)
    fail(ErrorCode::kResources, "cannot map a ring of {}: {}; lower batch", bytes_text(bytes), errno_text());
  return mapping;
}

std::string unix_socket_path(const std::string& address) {
  if (!address.starts_with("unix:")) return "";
  return address.substr(address.starts_with("unix:///") ? 7 : 5);
}

std::string ring_socket_name(const std::string& address, const std::string& abstract_name) {
  if (!abstract_name.empty()) return '\0' + ("patchfeed-ring-" + abstract_name);
  const std::string path = unix_socket_path(address);
  return path.empty() ? "" : path + ".ring";
}

Descriptor listen_on_unix(const std::string& name) {
  return unix_socket(name, [](const Descriptor& socket, const sockaddr* address, socklen_t length) {
    return bind(socket.get(), address, length) == 0 && listen(socket.get(), SOMAXCONN) == 0 &&
           fcntl(socket.get(), F_SETFL, O_NONBLOCK) == 0;
  });
}

Descriptor connect_to_unix(const std::string& name, int timeout_seconds) {
  return unix_socket(name, [&](const Descriptor& socket, const sockaddr* address, socklen_t length) {
    const timeval timeout{timeout_seconds, 0};
    for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
      setsockopt(socket.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
    return TEMP_FAILURE_RETRY(connect(socket.get(), address, length)) == 0;
  });
}

bool send_descriptor(const Descriptor& socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  return sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == 1;
}

Descriptor request_ring(const Descriptor& socket, const std::string& token) {
  if (send(socket.get(), token.data(), token.size(), MSG_NOSIGNAL) != std::ssize(token)) return {};
  DescriptorMessage message;
  if (TEMP_FAILURE_RETRY(recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC)) != 1) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
  return Descriptor(descriptor);
}

}  // namespace patchfeed
