#pragma once

#include <string>

#include "base/system.h"

// The ring's memory, and the Unix sockets that carry its descriptor.
namespace patchfeed {

inline constexpr size_t kRingTokenBytes = 16;
// Slots beyond the prefetch depth: a loop holds its last batch while it receives the next.
inline constexpr int kHeldSlots = 2;

// A memfd that nobody can resize, so neither side can make the other's mapping fault. Throws kResources.
Descriptor create_ring(int64_t bytes);
// Maps all of it and makes it resident. Throws kResources, or kInternal if it is not a ring of `bytes`.
Mapping map_ring(const Descriptor& ring, int64_t bytes);

// The ring socket of a daemon at `address`: its `abstract_name` if it gave one, else beside its own socket.
std::string ring_socket_name(const std::string& address, const std::string& abstract_name);
// The path in "unix:PATH"; empty for any other address.
std::string unix_socket_path(const std::string& address);

// A name that starts with '\0' is abstract. These return nothing on failure, with errno set. A listener does not block.
// A connected socket gives up on a silent peer after `timeout_seconds`.
Descriptor listen_on_unix(const std::string& name);
Descriptor connect_to_unix(const std::string& name, int timeout_seconds);

bool send_descriptor(const Descriptor& socket, int descriptor);
// Trades the token for the ring's descriptor, over a connection to the ring socket. Empty on failure.
Descriptor request_ring(const Descriptor& socket, const std::string& token);

}  // namespace patchfeed
