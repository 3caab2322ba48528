#pragma once

#include <cstddef>
#include <cstdint>

#include "base/dtype.h"

// The inner loops. Every variant of a kernel gives the same bits, on every CPU.
namespace patchfeed {

// `count` rows of `length` elements. Elements are adjacent, except on the strided side of a strided_copy kernel.
struct Rows {
  const std::byte* source;
  int64_t source_pitch;
  std::byte* target;
  int64_t target_pitch;
  int64_t count;
  int64_t length;
  int64_t source_step = 0;  // strided_copy only
  int64_t target_step = 0;
  Scale scale{};  // scaling kernels only
  // Hints, which a kernel may ignore.
  int64_t next_source = 0;    // from `source` to that of the call that follows, or 0
  int64_t next_target = 0;    // the same for `target`
  bool bypass_cache = false;  // the target will have left the processor's cache before it is read
  bool source_is_warm = false;
};

// False if a value changed that had to stay exact.
using Kernel = bool (*)(const Rows&);

Kernel strided_copy_kernel(int64_t element_size);
Kernel scalar_convert_kernel(DType from, DType to, bool must_be_exact);
// To float32, through float64.
Kernel scalar_scale_kernel(DType from);

// For this CPU. The last two return null for types that only the scalar kernels handle.
Kernel simd_copy_kernel(int64_t element_size);
// For rows that run opposite ways on the two sides, as under a flip. It goes by the steps' signs.
Kernel simd_reverse_kernel(int64_t element_size);
// For one channel of a picture, whose bytes are 3 or 4 apart in the source and adjacent in the target.
Kernel simd_channel_kernel(int64_t source_step);
Kernel simd_swap_kernel(int64_t element_size);
Kernel simd_convert_kernel(DType from, DType to);
Kernel simd_scale_kernel(DType from);

}  // namespace patchfeed
