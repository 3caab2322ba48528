#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

// The way from host slots to the GPU. Faults are Errors with kDevice or kResources. No call changes the device of the
// thread that makes it.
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
  // device slot is held, the batch gets an allocation of its own. Call it from one thread.
  virtual std::unique_ptr<DeviceBatch> upload(std::span<const std::byte> bytes, std::shared_ptr<const void> lease) = 0;
  // Why the host ring could not be pinned, so that copies pass through staging buffers. Empty if it is pinned.
  [[nodiscard]] virtual const std::string& staging_cause() const = 0;
};

// Throws unless the driver and the machine have the device. A negative number means the current device.
// Returns its number.
int require_device(int device);

// The slots on the device. Thread-safe. Rings share them, so a new daemon's ring takes no more of the GPU.
class DeviceSlots;

std::shared_ptr<DeviceSlots> allocate_device_slots(int device, int64_t slot_bytes, int slots);
// Pins `host_ring`, which must outlive the result.
std::unique_ptr<DeviceRing> open_device_ring(const std::shared_ptr<DeviceSlots>& slots, std::span<std::byte> host_ring);

}  // namespace patchfeed
