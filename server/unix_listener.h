#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "base/system.h"

namespace patchfeed {

// A listening socket in the file system, for this user, root and the members of `group`. Its mode says so, and each
// peer's credentials are checked as well, since a mode can be changed and some file systems ignore it.
class UnixListener {
 public:
  // Replaces a dead daemon's socket, and never a live one's or any other file. Throws kUnavailable or kUsage.
  UnixListener(std::string path, std::optional<gid_t> group);
  UnixListener(const UnixListener&) = delete;
  UnixListener& operator=(const UnixListener&) = delete;
  ~UnixListener() { vacate(); }

  // Leaves the path to a successor. Thread-safe.
  void vacate() const;
  [[nodiscard]] const Descriptor& socket() const { return socket_; }
  // A refusal is logged.
  [[nodiscard]] bool admits(const Descriptor& connection) const;

 private:
  std::string path_;
  std::optional<gid_t> group_;
  Descriptor socket_;
  ino_t inode_ = 0;
};

// For a listener that has polled readable. The connection does not block. Empty if there is none after all, or no
// descriptor to spare, in which case it pauses, so that a loop around it does not spin.
Descriptor accept_connection(const Descriptor& listener);

}  // namespace patchfeed
