#pragma once

#include <cstddef>
#include <optional>
#include <span>

// The way from the GPU back to the host, for predictions. Thread-safe.
namespace patchfeed::cuda {

// The GPU that the memory is on; none for host memory. It neither loads the driver nor makes a context.
std::optional<int> device_of(const void* memory);

// Returns once the bytes are in `host`. They are read after the work that `stream` has now; without a stream, after
// the work of every stream of the device.
void read_back(int device, const void* memory, std::span<std::byte> host, std::optional<void*> stream);

}  // namespace patchfeed::cuda
