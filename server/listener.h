#pragma once

#include <string>

namespace patchfeed {

// The address to listen on; for an empty `listen`, a socket in a folder of this user's alone. Clears away the
// sockets of a dead daemon. Throws if the address is malformed, in use, or open to the network without `insecure`.
std::string claim_address(const std::string& listen, bool insecure);

}  // namespace patchfeed
