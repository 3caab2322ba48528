#pragma once

#include <cmath>
#include <vector>

#include "base/dtype.h"
#include "base/stitch_plan.h"
#include "stitch/paged_array.h"
#include "stitch/prediction.h"

namespace patchfeed {

enum class Blend { kCrop, kAverage, kHann, kGaussian };

// `share` of the way from `from` to `to`. An infinity, as in masked logits, stays one unless it meets its opposite.
template <typename Real>
Real part_way(Real from, Real to, Real share) {
  if (from == to) return from;
  return std::isinf(from) ? from + to : from + (to - from) * share;
}

// How many threads are worth starting for work on so many values.
int threads_for(int64_t values);

struct CanvasSpec {
  DType prediction = DType::kFloat32;
  int64_t channels = 1;
  Blend blend = Blend::kCrop;
  // Only under kCrop. The mean of labels would be another label, so a window's views vote.
  bool labels = false;
};

// The blend of one subject's predictions so far, on the stream's grid.
class Canvas {
 public:
  // `plan` and `memory` must outlive it. What exceeds that goes to a file beside `path`.
  Canvas(const StitchPlan& plan, const CanvasSpec& spec, TileMemory& memory, const std::string& path);

  // `number` is the window's on each axis. Several threads share a large one.
  void add(const PredictedWindow& window, const Coords& number, PagedArray::NextUse next_use);
  // Tiles are counted from the owned box's start. One that is discarded is freed, and must not be read again.
  [[nodiscard]] const Coords& tile() const { return planes_.tile(); }
  void discard(const Coords& tile_start);

  [[nodiscard]] const CanvasSpec& spec() const { return spec_; }
  // Whether the predictions are 64-bit integers, which only a long double holds.
  [[nodiscard]] bool is_wide() const { return real_size_ == sizeof(long double); }
  // Whether they are no wider than a float.
  [[nodiscard]] bool is_narrow() const { return real_size_ == sizeof(float); }
  // Fills the dense `out` with one channel of `box`, which lies in the plan's owned box. Value is long double if
  // is_wide(), else double, or float if is_narrow(). Threads may read at once.
  template <typename Value>
  void read(int64_t channel, const Box& box, std::vector<Value>& out);
  // Likewise the number of each voxel's highest channel, the first of equals, if is_narrow(). False if a value is NaN.
  bool read_argmax(const Box& box, std::vector<float>& out);
  void release_memory() { planes_.release_memory(); }

 private:
  template <typename Real>
  class Blender;

  const StitchPlan& plan_;
  CanvasSpec spec_;
  size_t real_size_;  // of the smallest float that holds every value of a prediction
  // Each channel's running weighted mean, then the sum of weights; or each one's leading label, then each one's lead.
  PagedArray planes_;
};

}  // namespace patchfeed
