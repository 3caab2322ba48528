#include "cache/bus_errors.h"

#include <sys/mman.h>

#include <csignal>

namespace patchfeed {
namespace {

// A file that shrinks under its mapping raises SIGBUS. The handler puts zeros in the window's place so that the
// copy can finish, and marks the window so that every reader of it throws instead of using the result.
__attribute__((tls_model("initial-exec"))) thread_local const Block* block_in_use = nullptr;
struct sigaction previous_bus_action {};

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  const Block* block = block_in_use;
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  if (block != nullptr && address >= block->memory.data() && address < block->memory.data() + block->memory.size()) {
    block->faulted = true;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(block->memory.data(), block->memory.size(), PROT_READ, flags, -1, 0) != MAP_FAILED) return;
  }
  sigaction(signal, &previous_bus_action, nullptr);
  raise(signal);
}

class BusErrorScope {
 public:
  explicit BusErrorScope(const Block& block) {
    [[maybe_unused]] static const int installed = [] {
      struct sigaction action {};
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO;
      return sigaction(SIGBUS, &action, &previous_bus_action);
    }();
    block_in_use = &block;
  }
  BusErrorScope(const BusErrorScope&) = delete;
  BusErrorScope& operator=(const BusErrorScope&) = delete;
  ~BusErrorScope() { block_in_use = nullptr; }
};

}  // namespace

bool guard_against_bus_errors(const Block& block, FunctionRef<void()> use) {
  const BusErrorScope scope(block);
  use();
  return !block.faulted;
}

}  // namespace patchfeed
