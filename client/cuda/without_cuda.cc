// Linked in place of the CUDA path when the toolkit is not found.
#include "device_ring.h"
#include "patchfeed/error.h"

namespace patchfeed {
namespace {

[[noreturn]] void fail_without_cuda() {
  throw Error(ErrorCode::kDevice,
              "device: this patchfeed was built without CUDA; install the CUDA toolkit and build again, "
              "or leave device unset for batches in host memory");
}

}  // namespace

int require_device(int /*device*/) { fail_without_cuda(); }

std::shared_ptr<DeviceSlots> allocate_device_slots(int /*device*/, int64_t /*slot_bytes*/, int /*slots*/) {
  fail_without_cuda();
}

std::unique_ptr<DeviceRing> open_device_ring(const std::shared_ptr<DeviceSlots>& /*slots*/,
                                             std::span<std::byte> /*host_ring*/) {
  fail_without_cuda();
}

}  // namespace patchfeed
