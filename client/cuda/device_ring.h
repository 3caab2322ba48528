#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

// The way from host slots to the GPU. This folder needs only the standard library and the CUDA runtime, so that the
// check on a real GPU builds by itself. Faults are Errors with kDevice or kResources.
namespace patchfeed {

// One batch on the device. Thread-safe. Its memory is reused only after the work that each of its streams has
// when it dies.
class DeviceBatch {
 public:
  virtual ~DeviceBatch() = default;
  [[nodiscard]] virtual std::byte* data() const = 0;
  [[nodiscard]] virtual int device() const = 0;
  // Makes the cudaStream_t wait for the copy, and counts it among the batch's streams. Does not block.
  virtual void use_on(void* stream) = 0;
};

class DeviceRing {
 public:
  // Waits for the copies under way. Batches may outlive the ring.
  virtual ~DeviceRing() = default;

  // Starts to copy `bytes`, which lie in the host ring, and holds `lease` until they have been read. When every
  // device slot is held, the batch gets an allocation of its own. Call it from one thread, which it leaves on the
  // device.
  virtual std::unique_ptr<DeviceBatch> upload(std::span<const std::byte> bytes, std::shared_ptr<const void> lease) = 0;
  // False if the host ring could not be pinned, so that copies pass through staging buffers.
  [[nodiscard]] virtual bool pinned_in_place() const = 0;
};

// Throws unless this build, the driver and the machine have the device. A negative number means the current device.
// Returns its number.
int require_device(int device);

// Pins `host_ring`, which must outlive the result, and allocates `slots` slots on the device.
std::unique_ptr<DeviceRing> open_device_ring(int device, std::span<std::byte> host_ring, int64_t slot_bytes, int slots);

}  // namespace patchfeed
