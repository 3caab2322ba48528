#include "kernels.h"

namespace {

__device__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__global__ void delay(uint64_t length) {
  for (const uint64_t start = nanoseconds(); nanoseconds() - start < length;) {
  }
}

__global__ void compare(const uint32_t* words, size_t count, uint32_t first, unsigned* wrong) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    if (words[i] != static_cast<uint32_t>(first + i)) atomicAdd(wrong, 1U);
  }
}

}  // namespace

void launch_delay(cudaStream_t stream, int microseconds) { delay<<<1, 1, 0, stream>>>(uint64_t{1000} * microseconds); }

void launch_compare(cudaStream_t stream, const void* words, size_t count, uint32_t first, unsigned* wrong) {
  compare<<<256, 256, 0, stream>>>(static_cast<const uint32_t*>(words), count, first, wrong);
}
