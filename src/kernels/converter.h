#pragma once

#include <array>

#include "base/dtype.h"
#include "base/view.h"
#include "kernels/kernels.h"

namespace patchfeed {

// Copies stored values to an output dtype: byte swap, scaling and conversion in one pass over memory. Cheap to make.
class Converter {
 public:
  // With `must_be_exact`, as for labels, copy() reports values that `to` cannot hold. `bypass_cache` is for
  // targets that will have left the processor's cache before they are read.
  Converter(const Encoding& from, DType to, bool must_be_exact, bool bypass_cache = false);

  // The views have the same size, and any strides. False if a value that had to stay exact did not.
  [[nodiscard]] bool copy(const View& source, const MutableView& target) const;

 private:
  struct Stage {
    Kernel kernel;
    int64_t output_size;
  };
  [[nodiscard]] bool copy_rows(const Rows& rows) const;
  [[nodiscard]] bool copy_through_buffers(const Rows& rows) const;

  std::array<Stage, 3> stages_{};
  size_t stage_count_ = 0;  // none for a plain copy
  int64_t source_size_;
  int64_t target_size_;
  Scale scale_;
  bool bypass_cache_;
};

// Whether `value` survives conversion to `dtype`, allowing for a float's rounding but not its overflow.
bool can_hold(DType dtype, long double value);
// `value` as an element of `dtype`, in the low bytes.
uint64_t element_of(DType dtype, long double value);
// Sets every element of `target`.
void fill(const MutableView& target, DType dtype, long double value);

}  // namespace patchfeed
