// The FakeGpu, for Python to call through ctypes.
#include <cstdio>

#include "fake_gpu.h"

namespace {

using patchfeed::test::FakeGpu;
FakeGpu* gpu = nullptr;

}  // namespace

extern "C" {

// Call it first. Kernels are slow, so that memory reused without waiting for them shows.
void double_start(bool can_register) {
  gpu = new FakeGpu({.can_register = can_register, .kernel_delay = std::chrono::milliseconds(20)});
}

CUstream_st* double_new_stream(int device) { return gpu->new_stream(device); }

// An array that a kernel on the default stream is about to fill.
void* double_new_array(int device, const char* bytes, size_t size) {
  void* const memory = gpu->new_array(device, size);
  gpu->fill(nullptr, memory, {bytes, size});
  return memory;
}

void double_copy_to_host(CUstream_st* stream, const void* memory, size_t size, char* out) {
  gpu->launch(stream, memory, size, [out](std::string_view bytes) { bytes.copy(out, bytes.size()); });
}

// Waits for all work, and prints the faults and the devices that have had a context.
void double_finish() {
  for (const std::string& fault : gpu->finish()) std::printf("%s\n", fault.c_str());
  for (const int device : gpu->counts().contexts) std::printf("a context on GPU %d\n", device);
  std::fflush(stdout);
}
}
