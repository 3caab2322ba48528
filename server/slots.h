#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "base/budget.h"
#include "base/system.h"
#include "engine/sizing.h"

namespace patchfeed {

// One stream's staging memory. Thread-safe. A taken slot keeps all of it alive, since gRPC may hold one for a while
// after the stream has ended.
class Slots : public std::enable_shared_from_this<Slots> {
 public:
  // `share` is the budget's for them. Throws kResources.
  Slots(const SlotPlan& plan, std::shared_ptr<const Budget::Share> share, bool shared);

  [[nodiscard]] int count() const { return plan_.count; }
  [[nodiscard]] int prefetch() const { return plan_.prefetch; }
  [[nodiscard]] int64_t slot_bytes() const { return plan_.slot_bytes; }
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

  SlotPlan plan_;
  std::shared_ptr<const Budget::Share> share_;
  Descriptor ring_;
  Mapping memory_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<bool> taken_;
  bool closed_ = false;
};

}  // namespace patchfeed
