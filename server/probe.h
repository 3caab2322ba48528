#pragma once

#include "server/flags.h"

namespace patchfeed {

// Asks the health service of the daemon that `flags` would start. Throws kUnavailable unless it is serving.
void probe(const DaemonFlags& flags);

}  // namespace patchfeed
