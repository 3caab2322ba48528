#pragma once

#include <string>

#include "client/endpoint.h"
#include "patchfeed/loader.h"

namespace patchfeed {

struct Diagnosis {
  std::string cause;      // of a connection that could not be made; empty if unknown
  bool accepted = false;  // something listens there, so it was the daemon that hung up
};

// gRPC reports every failure to connect as an outage, and gives the cause only as prose. This finds it by connecting
// once more, for a few seconds at most. It throws kAccess where waiting would not help: a socket that we may not use, a
// certificate that is not trusted, or a daemon without TLS. It sends no credentials. Call it on a thread of the
// library's own, since it leaves SIGPIPE blocked.
Diagnosis diagnose(const Endpoint& endpoint, const Options& options);

}  // namespace patchfeed
