#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

// Keeps one thread of the GPU busy.
void launch_delay(cudaStream_t stream, int microseconds);
// Adds to `*wrong` the number of words that differ from `first`, `first + 1`, ...
void launch_compare(cudaStream_t stream, const void* words, size_t count, uint32_t first, unsigned* wrong);
