#pragma once

#include <array>
#include <set>
#include <span>
#include "base/view.h"
#include "inspection/value_tally.h"
#include "patchfeed/batch.h"
#include "picture.h"
#include "recipe/job_spec.h"

// Cutting one sample's tensors into pictures of planes.
namespace patchfeed::cli {

// One channel of one row of a field, on three axes: fewer get leading ones of length 1, and of four the first is cut
// in the middle. Its box is about the sample's centre, so that fields of one scale share coordinates. It borrows from
// the batch.
class Patch {
 public:
  // One for each of the field's channels.
  static std::vector<Patch> of_row(const Batch& batch, const FieldSpec& field, int64_t row, bool packed);

  [[nodiscard]] const Box& box() const { return view_.box; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  // The values in `part`, in C order, and 0 where it leaves the patch.
  [[nodiscard]] std::vector<double> values(const Box& part) const;
  void add_to(ValueTally& tally) const;

 private:
  Patch(const View& view, DType dtype) : view_(view), dtype_(dtype) {}

  View view_;
  DType dtype_;
};

// What is known of a patch's three axes.
struct PatchAxes {
  std::array<double, 3> steps{1, 1, 1};  // a voxel's lengths
  std::string directions = "   ";        // one of RLAPSI, where the spec fixes them; they decide which way is up
  std::array<std::string, 3> ends;       // the letters of the sides at an axis's start and end, or nothing
};

struct Plane {
  int axis = 0;          // the one that it cuts
  int64_t position = 0;  // on that axis, from the patch's start
  Picture picture;
  std::array<std::string, 4> sides;  // left, right, top and bottom; empty if unknown
  std::set<double> labels;           // some of those that it shows
};

// The planes through the middle of `image`, or where those would miss all of `label`, through the most of it. `image`
// has one channel, or red, green and blue. Either may be missing. The longest side takes `pixels`.
std::vector<Plane> draw_planes(std::span<const Patch> image, const Patch* label, int pixels, const PatchAxes& known);

Rgb color_of(double label);

}  // namespace patchfeed::cli
