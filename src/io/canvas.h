#pragma once

#include <vector>

#include "core/dtype.h"
#include "core/stitch_plan.h"
#include "io/paged_array.h"

namespace patchfeed {

enum class Blend { kCrop, kAverage, kHann, kGaussian };

// The blend of one subject's predictions so far, on the stream's grid.
class Canvas {
 public:
  // `plan` must outlive it.
  Canvas(const StitchPlan& plan, Blend blend, DType prediction, int64_t channels, int64_t memory,
         const std::string& path);

  // `values` is dense, [channels, *window]. Throws kUsage if no window has this centre, or it was added before.
  void add(const Coords& center, const std::byte* values);
  [[nodiscard]] int64_t added() const { return added_; }

  // Fills the dense `out` with one channel of `box`, which lies in the plan's owned box.
  void read(int64_t channel, const Box& box, std::vector<double>& out);
  void release_memory() { means_.release_memory(); }

 private:
  // The window's number on each axis.
  Coords claim_window(const Coords& center);
  void weigh(const Coords& number, const Box& part);
  template <typename Real>
  void blend_in(const Box& window, const Box& part, const std::byte* values);

  const StitchPlan& plan_;
  Blend blend_;
  DType prediction_;
  DType real_;  // holds every value of a prediction
  int64_t channels_;
  PagedArray means_;  // each channel's running weighted mean, then the sum of weights
  std::vector<bool> seen_;
  int64_t added_ = 0;
  std::vector<double> shares_;  // over the window's part: its weights, then their share of the sum
  std::vector<std::byte> converted_;
};

}  // namespace patchfeed
