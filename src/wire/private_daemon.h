#pragma once

// How a client starts a daemon of its own: `patchfeedd --private` with two connected sockets at these descriptors.
namespace patchfeed {

// Carries gRPC. Having no name, it is reachable by nobody else and leaves nothing behind.
inline constexpr int kPrivateConnection = 3;
// The daemon writes one byte here, 0 once it serves, or else an ErrorCode and a message. It exits when this closes.
inline constexpr int kPrivateLifeline = 4;
// Under `patchfeed run`, ranks compare their loaders in a file whose path is the socket's plus this. The daemon removes
// it when its parent has ended, since a parent that is killed cannot.
inline constexpr const char* kRanksFileSuffix = ".ranks";

}  // namespace patchfeed
