#include "server/unix_listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <thread>
#include <vector>

#include "base/error.h"
#include "server/log.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr std::chrono::milliseconds kPause(10);

// Of two daemons that start at once, neither may take the other's new socket for the stale one. A lock on the folder
// leaves no file behind; others may hold it for their own reasons, so it is not waited for long.
Descriptor lock_folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  Descriptor locked(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int tries = 0; tries < 100 && flock(locked.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; ++tries) {
    std::this_thread::sleep_for(kPause);
  }
  return locked;
}

void clear_stale_socket(const std::string& path) {
  if (connect_to_unix(path, 1) || errno == EAGAIN) {
    fail(ErrorCode::kUnavailable, "{}: another daemon listens there; stop it or choose another --listen", path);
  }
  const int cause = errno;
  if (cause == ENAMETOOLONG) fail(ErrorCode::kUsage, "{}: too long for a socket; choose a shorter --listen", path);
  struct stat status {};
  if (lstat(path.c_str(), &status) != 0) return;
  // Any other cause, such as a socket that we may not try, leaves open whether it is live.
  if (cause != ECONNREFUSED || !S_ISSOCK(status.st_mode) || unlink(path.c_str()) != 0) {
    fail(ErrorCode::kUnavailable, "{}: exists and is not a stale socket of ours; choose another --listen", path);
  }
}

bool has_group(const Descriptor& connection, gid_t group) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  auto bytes = static_cast<socklen_t>(groups.size() * sizeof(gid_t));
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) != 0) return false;
  groups.resize(bytes / sizeof(gid_t));
  return std::ranges::count(groups, group) > 0;
}

}  // namespace

UnixListener::UnixListener(std::string path, std::optional<gid_t> group) : path_(std::move(path)), group_(group) {
  const Descriptor lock = lock_folder_of(path_);
  clear_stale_socket(path_);
  socket_ = listen_on_unix(path_);
  struct stat status {};
  if (!socket_ || lstat(path_.c_str(), &status) != 0) {
    fail(ErrorCode::kUnavailable, "{}: cannot listen: {}; choose a --listen in a writable folder", path_, errno_text());
  }
  inode_ = status.st_ino;
  if ((group && lchown(path_.c_str(), -1, *group) != 0) || chmod(path_.c_str(), group ? 0660 : 0600) != 0) {
    const std::string cause = errno_text();
    unlink(path_.c_str());
    fail(ErrorCode::kUnavailable, "{}: cannot set its group and mode: {}; run the daemon as a member of --socket-group",
         path_, cause);
  }
}

void UnixListener::vacate() const {
  // If ours was removed, what is there now is another daemon's.
  struct stat status {};
  if (lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_) unlink(path_.c_str());
}

bool UnixListener::admits(const Descriptor& connection) const {
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) return false;
  if (peer.uid == geteuid() || peer.uid == 0) return true;
  if (group_ && (peer.gid == *group_ || has_group(connection, *group_))) return true;
  log_event(
      Severity::kWarning, "peer_refused",
      fmt::format("refused user {} at {}; to let them in, give --socket-group a group of theirs", peer.uid, path_),
      {{"uid", int64_t{peer.uid}}, {"pid", int64_t{peer.pid}}});
  return false;
}

Descriptor accept_connection(const Descriptor& listener) {
  Descriptor connection(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!connection && errno != EAGAIN) std::this_thread::sleep_for(kPause);
  return connection;
}

}  // namespace patchfeed
