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
  // `plan` must outlive it. What exceeds `memory` goes to a file beside `path`.
  Canvas(const StitchPlan& plan, const CanvasSpec& spec, int64_t memory, const std::string& path);

  // `number` is the window's on each axis.
  void add(const PredictedWindow& window, const Coords& number);
  // Tiles are counted from the owned box's start. One that is discarded is freed, and must not be read again.
  [[nodiscard]] const Coords& tile() const { return planes_.tile(); }
  void discard(const Coords& tile_start);

  [[nodiscard]] const CanvasSpec& spec() const { return spec_; }
  // Whether the predictions are 64-bit integers, which only a long double holds.
  [[nodiscard]] bool is_wide() const { return real_size_ == sizeof(long double); }
  // Fills the dense `out` with one channel of `box`, which lies in the plan's owned box. Value is long double if
  // is_wide(), else double.
  template <typename Value>
  void read(int64_t channel, const Box& box, std::vector<Value>& out);
  void release_memory() { planes_.release_memory(); }

 private:
  void weigh(const Coords& number, const Box& part);
  // Visits each voxel of `part` in one plane, with its place in a dense array over `part`.
  template <typename Real, typename Visit>
  void update(int64_t plane, const Box& part, const Visit& visit);
  template <typename Real>
  const Real* as_reals(const View& values);
  template <typename Real>
  void blend_in(const PredictedWindow& window, const Box& part);
  template <typename Real>
  void vote(int64_t channel, const Box& part, const Real* incoming);

  const StitchPlan& plan_;
  CanvasSpec spec_;
  size_t real_size_;  // of the smallest float that holds every value of a prediction
  // Each channel's running weighted mean, then the sum of weights; or each one's leading label, then each one's lead.
  PagedArray planes_;
  std::vector<double> shares_;  // over the window's part: its weights, then their share of the sum
  std::vector<std::byte> converted_;
};

}  // namespace patchfeed
