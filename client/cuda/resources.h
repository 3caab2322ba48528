#pragma once

#include <cstddef>
#include <memory>

#include "driver.h"

// The driver's resources, as values that release themselves.
namespace patchfeed::cuda {

// Holds a device's primary context, the one that torch and every other user of the CUDA runtime work in.
class Context {
 public:
  explicit Context(int number);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { driver().context_release(device_); }

  [[nodiscard]] int number() const { return number_; }

 private:
  friend class ContextScope;
  int number_;
  int device_ = 0;
  CUctx_st* handle_ = nullptr;
};

// Every call on a resource is made inside one, on whatever thread. It leaves the thread as it found it, with no
// context if it had none, so no other GPU is ever touched. Failures surface in the calls that follow.
class ContextScope {
 public:
  explicit ContextScope(const Context& context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  bool pushed_;
  // While the trainer captures a CUDA graph, waits and allocations in any other mode would fail, and spoil the capture.
  int capture_mode_ = kCaptureModeRelaxed;
};

inline DevicePointer address_of(const void* memory) { return reinterpret_cast<DevicePointer>(memory); }

struct Release {
  void operator()(CUstream_st* stream) const { driver().stream_destroy(stream); }
  void operator()(CUevent_st* event) const { driver().event_destroy(event); }
};
struct FreePinned {
  void operator()(std::byte* memory) const { driver().host_free(memory); }
};
struct Unregister {
  void operator()(std::byte* memory) const { driver().host_unregister(memory); }
};

using Stream = std::unique_ptr<CUstream_st, Release>;
using Event = std::shared_ptr<CUevent_st>;
using PinnedMemory = std::unique_ptr<std::byte, FreePinned>;
using Registration = std::unique_ptr<std::byte, Unregister>;

// Non-blocking, so that the legacy default stream's kernels do not hold it up.
Stream new_stream();
// An event that completes with the work that `stream` has now. Waiting for it sleeps, and leaves the CPU to others.
Event record_event(CUstream_st* stream);

}  // namespace patchfeed::cuda
