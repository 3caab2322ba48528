#include "server/connections.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <vector>

#include "base/tally.h"

namespace patchfeed {
namespace {

// The time that a client has to open a stream while others wait. It is cut short once a whole queue has opened none,
// since a real client may be waiting behind thousands that never will.
constexpr double kGraceSeconds = 2;
constexpr double kShortGraceSeconds = 0.02;

ino_t socket_inode(int number) {
  struct stat status {};
  return fstat(number, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

}  // namespace

SocketCopy::SocketCopy(int number)
    : descriptor(fcntl(number, F_DUPFD_CLOEXEC, 0)), inode(socket_inode(descriptor.get())) {}

bool Connections::Connection::is_open() const { return socket_inode(number) == inode; }

void Connections::Connection::hang_up() const {
  if (const SocketCopy copy(number); copy.inode == inode) shutdown(copy.descriptor.get(), SHUT_RDWR);
}

bool Connections::make_room() {
  const std::lock_guard lock(mutex_);
  // One that was told to close counts until gRPC has closed it, since it holds its memory until then.
  std::erase_if(by_peer_, [](const auto& entry) { return entry.second->streams == 0 && !entry.second->is_open(); });
  std::vector<const Connection*> idle;
  for (const auto& [peer, connection] : by_peer_) {
    if (connection->streams == 0) idle.push_back(connection.get());
  }
  if (std::ssize(idle) < most_idle_) return true;

  const double now = steady_seconds();
  if (!blocked_since_) blocked_since_ = now;
  const double grace = now - *blocked_since_ < kGraceSeconds ? kGraceSeconds : kShortGraceSeconds;
  std::ranges::sort(idle, {}, &Connection::idle_since);
  idle.resize(idle.size() - most_idle_ / 2);
  for (const Connection* connection : idle) {
    if (now - connection->idle_since > grace) connection->hang_up();
  }
  return false;
}

void Connections::queue_is_empty() {
  const std::lock_guard lock(mutex_);
  blocked_since_.reset();
}

void Connections::add(const Descriptor& socket, const std::string& peer, std::string refusal) {
  auto connection = std::make_shared<Connection>(
      Connection{socket.get(), socket_inode(socket.get()), std::move(refusal), 0, steady_seconds()});
  const std::lock_guard lock(mutex_);
  by_peer_[peer] = std::move(connection);
}

std::optional<std::string> Connections::refusal_of(const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = by_peer_.find(peer);
  return found == by_peer_.end() ? std::nullopt : std::optional(found->second->refusal);
}

std::shared_ptr<const void> Connections::hold(const std::string& peer) {
  const std::lock_guard lock(mutex_);
  const auto found = by_peer_.find(peer);
  if (found == by_peer_.end()) return nullptr;
  blocked_since_.reset();
  ++found->second->streams;
  return {found->second.get(), [this, connection = found->second](const void*) {
            const std::lock_guard ending(mutex_);
            --connection->streams;
            connection->idle_since = steady_seconds();
          }};
}

void Connections::hang_up_on_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [peer, connection] : by_peer_) connection->hang_up();
}

}  // namespace patchfeed
