#include "server/hang_up.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace patchfeed {
namespace {

// A number may come to stand for another file, and a copy cannot. It is kept only for a moment, so that gRPC's close
// is the last.
struct SocketCopy {
  explicit SocketCopy(int number) : descriptor(fcntl(number, F_DUPFD_CLOEXEC, 0)) {
    struct stat status {};
    if (fstat(descriptor.get(), &status) == 0 && S_ISSOCK(status.st_mode)) inode = status.st_ino;
  }
  Descriptor descriptor;
  ino_t inode = 0;
};

}  // namespace

HangUpOnExit::HangUpOnExit(int socket) : stop_(eventfd(0, EFD_CLOEXEC)) {
  const SocketCopy copy(socket);
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (!stop_ || getsockopt(copy.descriptor.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0 || peer.pid <= 0) return;
  Descriptor opened(static_cast<int>(syscall(SYS_pidfd_open, peer.pid, 0)));
  if (!opened) return;
  thread_ = std::jthread([this, socket, inode = copy.inode, process = std::move(opened)] {
    std::array<pollfd, 2> watched{{{stop_.get(), POLLIN, 0}, {process.get(), POLLIN, 0}}};
    if (TEMP_FAILURE_RETRY(poll(watched.data(), watched.size(), -1)) < 0 || watched[1].revents == 0) return;
    if (const SocketCopy now(socket); now.inode == inode) shutdown(now.descriptor.get(), SHUT_RDWR);
  });
}

HangUpOnExit::~HangUpOnExit() { eventfd_write(stop_.get(), 1); }

}  // namespace patchfeed
