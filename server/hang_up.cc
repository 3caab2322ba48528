#include "server/hang_up.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "server/connections.h"

namespace patchfeed {

// The same on x86-64 and ARM. The kernel headers that portable builds use are older than this call.
constexpr long kPidfdOpen = 434;

HangUpOnExit::HangUpOnExit(int socket) : stop_(eventfd(0, EFD_CLOEXEC)) {
  const SocketCopy copy(socket);
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (!stop_ || getsockopt(copy.descriptor.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0 || peer.pid <= 0) return;
  Descriptor opened(static_cast<int>(syscall(kPidfdOpen, peer.pid, 0)));
  if (!opened) return;
  thread_ = std::jthread([this, socket, inode = copy.inode, process = std::move(opened)] {
    std::array<pollfd, 2> watched{{{stop_.get(), POLLIN, 0}, {process.get(), POLLIN, 0}}};
    if (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) < 0 || watched[1].revents == 0) return;
    if (const SocketCopy now(socket); now.inode == inode) shutdown(now.descriptor.get(), SHUT_RDWR);
  });
}

HangUpOnExit::~HangUpOnExit() { eventfd_write(stop_.get(), 1); }

}  // namespace patchfeed
