#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "core/budget.h"
#include "core/system.h"

namespace patchfeed {

// One stream's staging memory. Thread-safe. A taken slot keeps all of it alive, since gRPC may hold one for a while
// after the stream has ended.
class Slots : public std::enable_shared_from_this<Slots> {
 public:
  // Reserves the slots for `prefetch` batches in flight; with 0, for as many as are useful and leave others room.
  // A shared ring has two more, for the trainer to hold. Throws kResources.
  Slots(Budget& budget, int64_t batch_bytes, int prefetch, bool shared);

  [[nodiscard]] int count() const { return static_cast<int>(taken_.size()); }
  [[nodiscard]] int prefetch() const { return prefetch_; }
  [[nodiscard]] int64_t slot_bytes() const { return slot_bytes_; }
  // Empty unless shared.
  [[nodiscard]] const Descriptor& ring() const { return ring_; }

  // The slot is free again when the last copy of its pointer dies.
  using Taken = std::shared_ptr<std::byte>;
  // Throws kUsage if there is no such slot or it is taken.
  Taken take(int slot);
  // Waits for any slot. Null once closed.
  Taken take_any();
  void close();

 private:
  Taken lend(int slot);

  int64_t slot_bytes_;
  int prefetch_ = 0;
  Budget::Share share_;
  Descriptor ring_;
  Mapping memory_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<bool> taken_;
  bool closed_ = false;
};

}  // namespace patchfeed
