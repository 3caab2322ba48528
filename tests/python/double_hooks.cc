// The CUDA double, for on_double.py to call through ctypes.
#include <cstdio>

#include "fake_gpu.h"
#include "patchfeed/export.h"

namespace {

patchfeed::test::FakeGpu& gpu() {
  // Slow kernels, so that memory reused without waiting for them shows.
  static patchfeed::test::FakeGpu instance({.kernel_delay = std::chrono::milliseconds(20)});
  return instance;
}

}  // namespace

extern "C" {

// Call it first.
PATCHFEED_API cudaStream_t double_open_stream(int device) {
  gpu();
  cudaStream_t stream = nullptr;
  cudaSetDevice(device);
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

PATCHFEED_API void double_copy_to_host(cudaStream_t stream, const void* memory, size_t size, char* out) {
  gpu().launch(stream, memory, size, [out](std::string_view bytes) { bytes.copy(out, bytes.size()); });
}

// Waits for all work, and prints the faults.
PATCHFEED_API void double_finish(cudaStream_t stream) {
  cudaStreamDestroy(stream);
  for (const std::string& fault : gpu().finish()) std::printf("%s\n", fault.c_str());
}
}
