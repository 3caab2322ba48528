#pragma once

#include <thread>

#include "store/watchdog.h"

namespace patchfeed {

// Logs each file whose read gets stuck, and when it answers again, for as long as the returned thread lives.
std::jthread log_stuck_reads(const Watchdog& watchdog);

}  // namespace patchfeed
