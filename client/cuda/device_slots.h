#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "resources.h"

namespace patchfeed {

// A loader's memory on the device: a fixed ring of slots, and extra ones while the trainer holds all of those. Only
// the destructor waits for the GPU. Thread-safe; call take() and give_back() inside a scope of context().
class DeviceSlots {
 public:
  enum class Origin { kRing, kStreamOrdered, kPlain };
  struct Slot {
    cuda::DevicePointer address = 0;
    Origin origin = Origin::kRing;
    // These must complete before the memory is written or freed.
    std::vector<cuda::Event> fences;
  };

  DeviceSlots(int device, int64_t slot_bytes, int slots);
  DeviceSlots(const DeviceSlots&) = delete;
  DeviceSlots& operator=(const DeviceSlots&) = delete;
  ~DeviceSlots();

  [[nodiscard]] const cuda::Context& context() const { return context_; }
  [[nodiscard]] int64_t slot_bytes() const { return slot_bytes_; }
  // A forked child may call no CUDA, and its copy of a mutex may be locked for ever.
  [[nodiscard]] bool in_forked_child() const;

  // A slot that `stream` may write once it has waited for the fences.
  Slot take(CUstream_st* stream);
  void give_back(Slot slot) noexcept;

 private:
  Slot allocate_extra(CUstream_st* stream) const;

  const cuda::Context context_;
  const int64_t slot_bytes_;
  const size_t ring_slots_;
  const pid_t owner_;
  cuda::DevicePointer ring_ = 0;
  // Extra slots are freed on it, behind their fences. On the stream that copies, those would hold up later batches.
  cuda::Stream freeing_;
  std::mutex mutex_;
  std::deque<Slot> free_;
};

}  // namespace patchfeed
