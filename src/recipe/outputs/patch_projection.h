#pragma once

#include <optional>

#include "catalog/grid_math.h"
#include "recipe/framing.h"

namespace patchfeed {

// Finds where places among the stream's voxels show in one field's patch, under all its spatial steps. On both sides,
// whole numbers are the middles of voxels. `framing` is borrowed.
class PatchProjection {
 public:
  explicit PatchProjection(const Framing& framing);

  // Whether anything in the box may show.
  [[nodiscard]] bool may_show(const Span& box) const { return clipped(box).has_value(); }
  // Nothing if it does not show. Where an elastic warp shows it twice, one of those.
  [[nodiscard]] std::optional<Point> of_point(const Point& place) const;
  // The box around the part that shows; nothing if none does.
  [[nodiscard]] std::optional<Span> of_box(const Span& box) const;

 private:
  [[nodiscard]] std::optional<Span> clipped(const Span& box) const;
  // Where the patch would show, with no elastic warp, what it shows at `index`.
  [[nodiscard]] Point unwarped(const Point& index) const;
  // The inverse of that function's slopes at `index`.
  [[nodiscard]] VoxelMap inverse_slopes(const Point& index) const;
  [[nodiscard]] Point warped(const Point& plain) const;
  // The map from [-1, 1] on each axis to the image of a box that is small beside the warp's bends.
  [[nodiscard]] VoxelMap image_of(const Point& middle, const Point& half) const;

  const Footprint& footprint_;
  int rank_;
  VoxelMap to_patch_;  // with no elastic warp
  Point reach_{};      // the most that the warp moves anything, in the patch's voxels
  Span patch_;
  Span seen_;  // around all that the patch may show, and within the region
};

}  // namespace patchfeed
