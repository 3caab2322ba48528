#include "catalog/site.h"

#include <cmath>

#include "catalog/axes.h"
#include "catalog/grid_math.h"

namespace patchfeed {
namespace {

// Two letters for each of the world's axes: the one towards which it grows, then the opposite.
constexpr std::string_view kDirections = "RLAPSI";

double length_of(const Affine& affine, int column) {
  double sum = 0;
  for (const auto& row : affine) sum += row[column] * row[column];
  return std::sqrt(sum);
}

VoxelMap map_of(const Affine& affine, double factor) {
  VoxelMap map;
  for (int row = 0; row < 3; ++row) {
    for (int column = 0; column < 3; ++column) map.matrix[row][column] = affine[row][column] * factor;
    map.offset[row] = affine[row][3] * factor;
  }
  return map;
}

// A header that names no unit is in that of whatever it is compared with.
double conversion(double from, double to) {
  if (from == 0 || to == 0 || from == to) return 1;
  // Powers of ten are exact only this way.
  const double ratio = std::max(from, to) / std::min(from, to);
  const double whole = std::abs(ratio / std::nearbyint(ratio) - 1) < 1e-12 ? std::nearbyint(ratio) : ratio;
  return from > to ? whole : 1 / whole;
}

// With voxels of length 1 from the origin.
Site along_names(const SourceArray& array, const SourceSpec& source, const std::optional<Site>& beside) {
  const std::string letters = axis_letters(array, source);
  Site site;
  for (int axis = 0; axis < std::ssize(letters); ++axis) {
    if (letters[axis] != 't') site.column[axis] = letters[axis] - 'x';
  }
  for (int axis = 0; axis < 3; ++axis) site.affine[axis][axis] = 1;
  if (!beside) return site;
  site.affine = beside->affine;
  if (!names_its_axes(array, source)) site.column = beside->column;
  return site;
}

}  // namespace

int Site::world_axis(int of_column) const {
  const std::string letters = orientation_of(affine);
  return letters.empty() ? of_column : static_cast<int>(kDirections.find(letters[of_column]) / 2);
}

std::pair<double, int> Site::voxel_volume() const {
  std::pair<double, int> volume{1, 0};
  for (const int one : column) {
    if (one >= 0) volume = {volume.first * length_of(affine, one), volume.second + 1};
  }
  return volume;
}

std::optional<Site> site_in_header(const SourceArray& array, const std::optional<Affine>& form) {
  if (!form || !inverse_of(map_of(*form, 1))) return std::nullopt;
  const ArrayInfo& info = array.volume().info();
  Site site{.affine = *form, .unit = info.unit};
  const std::vector<int> placed = info.placed_axes();
  for (int axis = 0; axis < array.spatial_axes().rank(); ++axis) {
    const auto found = std::ranges::find(placed, array.spatial_axes()[axis]);
    if (found != placed.end()) site.column[axis] = static_cast<int>(found - placed.begin());
  }
  return site;
}

Site site_of(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec,
             const std::optional<Site>& beside) {
  const ArrayInfo& info = array.volume().info();
  const std::optional<Site> header = site_in_header(array, info.affine);
  Site site = header ? *header : along_names(array, source, beside);
  const double factor = header ? conversion(info.unit, spec.unit) : 1;
  for (auto& row : site.affine) {
    for (double& number : row) number *= factor;
  }
  site.unit = spec.unit == 0 ? info.unit : spec.unit;
  const VoxelMap::Vector lengths = voxel_lengths(array, source, spec);
  const int rank = array.spatial_axes().rank();
  for (int axis = 0; axis < rank; ++axis) {
    const int column = site.column[axis];
    if (column < 0 || lengths[axis] == 0 || (header && source.spacing.empty())) continue;
    const double own = length_of(site.affine, column);
    for (auto& row : site.affine) row[column] = row[column] / own * lengths[axis];
    // An array that repeats in time states nothing for that axis.
    const int64_t stated = axis + std::ssize(source.offset) - rank;
    if (!source.offset.empty()) site.affine[site.world_axis(column)][3] = source.offset[stated];
  }
  return site;
}

std::optional<VoxelMap> between_sites(const Site& from, const Site& to, int rank) {
  const std::optional<VoxelMap> back = inverse_of(map_of(to.affine, conversion(to.unit, from.unit)));
  if (!back || std::ranges::count(from.column, -1) != std::ranges::count(to.column, -1)) return std::nullopt;
  const VoxelMap by_columns = back->after(map_of(from.affine, 1));
  VoxelMap map;
  for (int axis = 0, unplaced = 0; axis < rank; ++axis) {
    map.matrix[axis] = {};
    const int row = to.column[axis];
    if (row < 0) {
      while (from.column[unplaced] >= 0) ++unplaced;
      if (unplaced >= rank) return std::nullopt;
      map.matrix[axis][unplaced++] = 1;
      continue;
    }
    map.offset[axis] = by_columns.offset[row];
    for (int other = 0; other < rank; ++other) {
      if (from.column[other] >= 0) map.matrix[axis][other] = by_columns.matrix[row][from.column[other]];
    }
  }
  return map;
}

VoxelMap::Vector voxel_lengths(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec) {
  const std::vector<double> own = array.own_spacing();
  const unsigned beside_space = axes_beside_space(array, source);
  const double factor = source.spacing.empty() ? conversion(array.volume().info().unit, spec.unit) : 1;
  VoxelMap::Vector lengths{};
  for (size_t axis = 0; axis < std::min(own.size(), lengths.size()); ++axis) {
    if (own[axis] > 0 && std::isfinite(own[axis]))
      lengths[axis] = own[axis] * ((beside_space >> axis & 1U) != 0 ? 1 : factor);
  }
  return lengths;
}

std::string orientation_of(const Affine& affine) {
  const auto cosine = [&](int world, int axis) {
    const auto square = [&](int row) { return affine[row][axis] * affine[row][axis]; };
    return affine[world][axis] / std::sqrt(square(0) + square(1) + square(2));
  };
  std::string best;
  double best_fit = 0;
  std::array<int, 3> world{0, 1, 2};
  do {
    std::string letters;
    double fit = 1;
    for (int axis = 0; axis < 3; ++axis) {
      fit *= std::abs(cosine(world[axis], axis));
      letters += kDirections[2 * world[axis] + (cosine(world[axis], axis) < 0 ? 1 : 0)];
    }
    if (fit > best_fit) std::tie(best, best_fit) = std::pair(letters, fit);
  } while (std::next_permutation(world.begin(), world.end()));
  return best;
}

}  // namespace patchfeed
