#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

#include "patchfeed/error.h"

// The CUDA runtime's resources, as values that release themselves.
namespace patchfeed::cuda {

// Also clears the runtime's last error, which the trainer's own checks would otherwise find.
inline bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) (void)cudaGetLastError();
  return status == cudaSuccess;
}

inline void check(cudaError_t status, const char* call) {
  if (succeeded(status)) return;
  throw Error(ErrorCode::kDevice, std::string("device: ") + call + " failed: " + cudaGetErrorString(status) +
                                      "; look for an earlier fault in this process's CUDA work");
}

// Makes a device current on one of the user's threads for a while. Failures surface in the calls that follow.
// Going back selects a device, which creates its context; so threads of our own use adopt_thread.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device), previous_(device) {
    if (succeeded(cudaGetDevice(&previous_)) && previous_ != device) succeeded(cudaSetDevice(device));
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (previous_ != device_) succeeded(cudaSetDevice(previous_));
  }

 private:
  int device_;
  int previous_;
};

// For threads of our own. While the trainer captures a CUDA graph, other threads' waits and allocations would else
// fail, and spoil the capture.
inline cudaError_t adopt_thread(int device) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  const cudaError_t status = cudaSetDevice(device);
  return status == cudaSuccess ? cudaThreadExchangeStreamCaptureMode(&mode) : status;
}

template <auto kRelease>
struct Releaser {
  template <typename Handle>
  void operator()(Handle handle) const {
    succeeded(kRelease(handle));
  }
};

using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using DeviceMemory = std::unique_ptr<std::byte, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<std::byte, Releaser<cudaFreeHost>>;
using Registration = std::unique_ptr<std::byte, Releaser<cudaHostUnregister>>;
using Event = std::shared_ptr<CUevent_st>;

// An event that completes with the work that `stream` has now. Waiting for it sleeps, and leaves the CPU to others.
inline Event record_event(cudaStream_t stream) {
  cudaEvent_t raw = nullptr;
  check(cudaEventCreateWithFlags(&raw, cudaEventDisableTiming | cudaEventBlockingSync), "cudaEventCreateWithFlags");
  Event event(raw, Releaser<cudaEventDestroy>());
  check(cudaEventRecord(raw, stream), "cudaEventRecord");
  return event;
}

}  // namespace patchfeed::cuda
