#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "base/system.h"

namespace patchfeed {

// A mutex and a signal that the feed and its leases share, so that one wait covers arrivals and freed slots.
struct Monitor {
  using Lock = std::unique_lock<std::mutex>;
  std::mutex mutex;
  std::condition_variable changed;
};

// The client's slots: the daemon's ring, or memory that data responses are copied into. Leases keep it alive.
class HostRing : public std::enable_shared_from_this<HostRing> {
 public:
  HostRing(Mapping memory, int64_t slot_bytes, std::shared_ptr<Monitor> monitor);

  [[nodiscard]] std::span<std::byte> bytes() const { return memory_.bytes(); }
  [[nodiscard]] int slot_of(const std::byte* address) const {
    return static_cast<int>((address - memory_.data()) / slot_bytes_);
  }

  // Call these with the monitor locked, and let a lease die only with it unlocked.
  [[nodiscard]] size_t free_slots() const { return free_.size(); }
  // The slot freed last, which is the likeliest to be in the processor's cache.
  std::shared_ptr<std::byte> lease();

 private:
  Mapping memory_;
  int64_t slot_bytes_;
  std::shared_ptr<Monitor> monitor_;
  pid_t owner_;
  std::vector<std::byte*> free_;
};

// Bytes that leave the ring, aligned as a slot is.
std::shared_ptr<std::byte> own_copy(const std::byte* bytes, int64_t size);

}  // namespace patchfeed
