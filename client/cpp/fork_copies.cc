#include "client/fork_copies.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

namespace patchfeed {
namespace {

struct Held {
  size_t bytes = 0;
  void* copy = MAP_FAILED;  // during a fork
};

struct Registry {
  std::mutex mutex;  // locked across a fork
  std::map<std::byte*, Held> slots;
};

// Never destroyed, since batches may outlive static objects.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

// The copy is made in the parent, which could otherwise drop the batch before the child has run.
void before_fork() {
  registry().mutex.lock();
  for (auto& [slot, held] : registry().slots) {
    held.copy = mmap(nullptr, held.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (held.copy != MAP_FAILED) std::memcpy(held.copy, slot, held.bytes);
  }
}

void in_parent() {
  for (const auto& [slot, held] : registry().slots) {
    if (held.copy != MAP_FAILED) munmap(held.copy, held.bytes);
  }
  registry().mutex.unlock();
}

void in_child() {
  for (const auto& [slot, held] : registry().slots) {
    const bool moved = held.copy != MAP_FAILED &&
                       mremap(held.copy, held.bytes, held.bytes, MREMAP_MAYMOVE | MREMAP_FIXED, slot) != MAP_FAILED;
    // With no memory for a copy, a fault is better than another batch's bytes.
    if (!moved) mprotect(slot, held.bytes, PROT_NONE);
  }
  registry().slots.clear();
  registry().mutex.unlock();
}

}  // namespace

std::shared_ptr<std::byte> copied_on_fork(std::shared_ptr<std::byte> slot, size_t bytes) {
  static std::once_flag installed;
  std::call_once(installed, [] { pthread_atfork(before_fork, in_parent, in_child); });
  std::byte* const address = slot.get();
  std::shared_ptr<std::byte> lease(address, [slot = std::move(slot)](std::byte* ended) {
    const std::lock_guard lock(registry().mutex);
    registry().slots.erase(ended);
  });
  const std::lock_guard lock(registry().mutex);
  registry().slots[address] = {bytes};
  return lease;
}

}  // namespace patchfeed
