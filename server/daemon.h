#pragma once

#include "server/flags.h"

namespace patchfeed {

// Serves until SIGTERM or SIGINT, or until a private daemon's parent ends, and returns the exit status. Call it
// before any thread starts.
int run_daemon(const DaemonFlags& flags);

}  // namespace patchfeed
