#pragma once

#include <span>
#include <vector>

#include "stitch/canvas.h"

namespace patchfeed {

// The voxels [low, high) of the plan's owned box, on one of the stream's axes, from which the source's voxels
// [first, end) on that axis are sampled. Beyond the owned box they are those at its edge.
std::pair<int64_t, int64_t> voxels_behind(const StitchPlan& plan, int axis, int64_t first, int64_t end);

// One box of the source's own grid, sampled from a canvas on the stream's: undoes transpose, orientation and spacing.
// Value is as for Canvas::read.
template <typename Value>
class SourceBox {
 public:
  // Interpolates linearly, or with `nearest` not at all.
  SourceBox(const StitchPlan& plan, const Box& box, bool nearest);

  // Whether no voxel of it lies in the plan's owned box.
  [[nodiscard]] bool is_outside() const;
  // The stream's voxels that it is sampled from.
  [[nodiscard]] const Box& needed() const { return needed_; }
  // Whether any voxel of it lies between two of those.
  [[nodiscard]] bool interpolates() const;
  // Whether its voxels are those, one for one and in order.
  [[nodiscard]] bool is_as_needed() const;
  // Zero outside the plan's owned box. The result is valid until the next call.
  std::vector<Value>& sample(Canvas& canvas, int64_t channel);
  // The same, of dense values over needed().
  std::vector<Value>& sample(std::span<const float> values);
  // Sees elements that lie as sample()'s do in the source's coordinates.
  [[nodiscard]] View view_of(const void* elements, int64_t element_size) const;

 private:
  // One output on one axis: between two voxels of `needed_`.
  struct Tap {
    int64_t low = 0;
    double fraction = 0;
    bool inside = true;
  };
  [[nodiscard]] bool stays(int axis) const;
  std::vector<Value>& resample();
  void resample_axis(int axis, Coords& shape);

  Box box_;
  Coords strides_;  // in elements
  Box needed_;
  std::vector<std::vector<Tap>> taps_;  // by the stream's axis
  std::vector<Value> values_;
  std::vector<Value> spare_;
};

}  // namespace patchfeed
