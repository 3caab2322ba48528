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
  std::string certificate;
  std::string key;
  std::string client_ca;
  std::string token;
};
// Throws kUsage if the network would be let in unchecked without --insecure.
Admission admission_of(const DaemonFlags& flags, const Addresses& addresses);

}  // namespace patchfeed
