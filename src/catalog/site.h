#pragma once

#include <optional>

#include "catalog/source.h"

namespace patchfeed {

// Where one of a subject's arrays lies in the world.
struct Site {
  Affine affine{};
  // For each of the array's spatial axes in its own order, the affine's column that stands for it, or -1.
  std::array<int, VoxelMap::kAxes> column{-1, -1, -1, -1};
  double unit = 0;

  // The world's axis that a column most nearly follows.
  [[nodiscard]] int world_axis(int of_column) const;
  // The product of the voxel's lengths on the axes that have a column, and how many those are.
  [[nodiscard]] std::pair<double, int> voxel_volume() const;
};

// By one of its header's forms. Nothing if that is absent or unusable.
std::optional<Site> site_in_header(const SourceArray& array, const std::optional<Affine>& form);

// By the header, with the spacing and offset that the spec states in place of its own. What neither gives is taken to
// be an origin of 0, a spacing of 1, and directions like those of `beside` or else along the axes' names. Its unit is
// the spec's, if that has one.
Site site_of(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec,
             const std::optional<Site>& beside = std::nullopt);

// From the indices of the array at `from` to those of the one at `to`, which have `rank` spatial axes. Axes that have
// no column go together in order. Nothing if they are not as many in both.
std::optional<VoxelMap> between_sites(const Site& from, const Site& to, int rank);

// The voxel's lengths on its spatial axes in its own order, in the spec's unit if that has one; 0 where unknown.
VoxelMap::Vector voxel_lengths(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec);

// Where x, y and z point, most nearly, as in RAS. Empty if the affine does not say.
std::string orientation_of(const Affine& affine);

}  // namespace patchfeed
