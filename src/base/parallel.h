#pragma once

#include <cstdint>

#include "base/function_ref.h"
#include "base/reporter.h"

namespace patchfeed {

// Called often during long work, from any thread; it throws to abandon that work.
using Heartbeat = FunctionRef<void()>;

// Runs work(0) .. work(count - 1) on up to `threads` threads of its own, for work that blocks or runs long and so
// must stay off the batch workers. After a failure it starts nothing new, and rethrows that of the lowest item.
void run_in_parallel(int64_t count, int threads, FunctionRef<void(int64_t)> work);

// The same, with each item's end and each heartbeat reported as progress of `task`.
void run_reported(std::string_view task, int64_t count, int threads, Reporter& reporter,
                  FunctionRef<void(int64_t, Heartbeat)> work);

}  // namespace patchfeed
