#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/description.h"

namespace patchfeed {

// What an array's axes are and where it lies: what a written array inherits from the one that it derives from. The
// members mean what ArrayInfo's do, and all numbers are finite.
struct Geometry {
  std::vector<NamedAxis> axes;  // one for each; at most three are of kind kSpace, and those are the affine's
  std::vector<double> spacing;  // likewise, 0 where unknown
  double unit = 0;
  std::optional<Affine> affine;
  std::optional<Affine> other_affine;
  Frame frame = Frame::kPlain;
  std::string crs;
  std::optional<NiftiForms> nifti;
  GeoTags geotags;

  // The numbers of the axes of that kind, slowest first.
  [[nodiscard]] std::vector<int> axes_of(AxisKind kind) const;
  // Whether it knows a place or any spacing in space.
  [[nodiscard]] bool is_placed() const;
  [[nodiscard]] std::vector<double> spacing_without_channels() const;
  // The affine, or else one of the spacing from the origin.
  [[nodiscard]] Affine affine_or_spacing() const;
  // The same with lengths in another unit. Nothing changes if its own is unknown.
  [[nodiscard]] Geometry in_unit(double metres) const;
  [[nodiscard]] Geometry with_channel_first() const;
};

// The length of a column.
double step_of(const Affine& affine, size_t column);

// An affine as far as a format that cannot rotate holds it. For each column:
struct AlignedAxes {
  std::array<size_t, 3> world{};  // the world's axis that it runs along most
  std::array<double, 3> step{};   // negative if it runs against that
  bool is_exact = true;
};
// Of the first `columns`, which take the world's first axes among them.
AlignedAxes aligned_axes(const Affine& affine, size_t columns);

}  // namespace patchfeed
