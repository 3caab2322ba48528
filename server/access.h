#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "server/flags.h"

namespace patchfeed {

// Where the daemon listens. Either may be empty.
struct Addresses {
  std::string socket;  // unix:PATH
  std::string tcp;
};
// With no --listen, a socket in a folder of this user's alone; for a private daemon, nothing. Throws kUsage.
Addresses addresses_of(const DaemonFlags& flags);

// Whom it lets in. The strings are the files' contents, and are empty where there is no such check.
struct Admission {
  std::optional<gid_t> socket_group;
  bool serves_tcp = false;
  std::string certificate;
  std::string key;
  std::string client_ca;
  std::string token;
  // TCP clients show no credentials, so they must be users of this host whom the Unix socket would let in.
  bool tcp_by_user = false;
};
// Throws kUsage if the network would be let in unchecked without --insecure, and kUnavailable for TLS files
// that do not work.
Admission admission_of(const DaemonFlags& flags, const Addresses& addresses);

// Whether `user` is the daemon's own, root, or by the user database a member of the socket's group.
bool admits_user(const Admission& admission, uid_t user);

}  // namespace patchfeed
