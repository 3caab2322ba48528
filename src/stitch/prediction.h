#pragma once

#include <span>

#include "base/view.h"
#include "patchfeed/stitch_options.h"

namespace patchfeed {

// The channels of a prediction of [rows, channels, *window], in which axes of length 1 may be left out. Throws kUsage
// for any other shape.
int64_t channels_in(const std::vector<int64_t>& shape, int64_t rows, const Coords& window);

// One row of a prediction, where it lies in its subject. It borrows the values.
class PredictedWindow {
 public:
  // `values` is dense, [channels, *size]. `axes` is the row of the batch's window_axes, whose flips and turns this
  // undoes, or empty. Throws kUsage if they are no such thing.
  PredictedWindow(const std::byte* values, DType dtype, int64_t channels, const Coords& center, const Coords& size,
                  std::span<const int64_t> axes);

  [[nodiscard]] const Box& box() const { return first_.box; }
  [[nodiscard]] View channel(int64_t number) const;
  // Looks only at what lies in `part`.
  [[nodiscard]] bool has_nan(const Box& part) const;

 private:
  View first_;
  DType dtype_;
  int64_t channels_;
};

}  // namespace patchfeed
