#pragma once

#include <cstddef>
#include <memory>

namespace patchfeed {

// Takes the lease on a slot of shared memory, which starts a page, and returns one that stands for it. A child that is
// forked while the result lives gets its own copy of the first `bytes`, at the same address. Without that, the daemon
// would refill the child's batch once the parent had dropped it. Thread-safe.
std::shared_ptr<std::byte> copied_on_fork(std::shared_ptr<std::byte> slot, size_t bytes);

}  // namespace patchfeed
