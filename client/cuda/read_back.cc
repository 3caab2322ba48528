#include "read_back.h"

#include "resources.h"

namespace patchfeed::cuda {

std::optional<int> device_of(const void* memory) {
  if (!driver_is_loaded()) return std::nullopt;
  unsigned type = 0;
  // The call fails for memory that the driver does not know.
  if (driver().pointer_attribute(&type, kPointerMemoryType, address_of(memory)) != kSuccess ||
      type != kMemoryTypeDevice) {
    return std::nullopt;
  }
  int device = 0;
  driver().pointer_attribute.or_throw(&device, kPointerDeviceOrdinal, address_of(memory));
  return device;
}

void read_back(int device, const void* memory, std::span<std::byte> host, std::optional<void*> stream) {
  if (host.empty()) return;
  const Context context(device);
  const ContextScope scope(context);
  if (!stream) driver().context_synchronize.or_throw();
  auto* const after = static_cast<CUstream_st*>(stream.value_or(nullptr));
  driver().copy_to_host.or_throw(host.data(), address_of(memory), host.size(), after);
  driver().stream_synchronize.or_throw(after);
}

}  // namespace patchfeed::cuda
