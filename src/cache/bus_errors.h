#pragma once

#include "cache/block_cache.h"

namespace patchfeed {

// Calls `use`, which reads the mapped `block`. False if its file has shrunk, so that what was read may be wrong.
[[nodiscard]] bool guard_against_bus_errors(const Block& block, FunctionRef<void()> use);

}  // namespace patchfeed
