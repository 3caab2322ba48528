#include "catalog/coverage.h"

#include "base/error.h"
#include "catalog/grid_math.h"

namespace patchfeed {
namespace {

double oblique_share(const VoxelMap& map, const Box& box, const Box& extent) {
  constexpr int64_t kPointsOnAxis = 24;
  const Coords points = Coords::filled(box.rank(), kPointsOnAxis);
  int64_t inside = 0;
  for (int64_t nth = 0; nth < points.product(); ++nth) {
    const Coords point = unravel(nth, points);
    VoxelMap::Vector place{};
    for (int axis = 0; axis < box.rank(); ++axis) {
      const double share = (static_cast<double>(point[axis]) + 0.5) / kPointsOnAxis;
      place[axis] = static_cast<double>(box.start[axis]) - 0.5 + share * static_cast<double>(box.size[axis]);
    }
    place = map(place);
    Box voxel{box.start, Coords::filled(box.rank(), 1)};
    for (int axis = 0; axis < box.rank(); ++axis) voxel.start[axis] = nearest_voxel(place[axis]);
    if (extent.contains(voxel)) ++inside;
  }
  return static_cast<double>(inside) / static_cast<double>(points.product());
}

}  // namespace

bool falls_short(const SourceArray& array, const Box& box) {
  // Padding that the spec asks for is no fault of the file.
  if (!array.is_partial() || array.covered()) return false;
  constexpr double kAlmostOne = 0.98;
  const Box extent = spatial_part(array.extent());
  const Span edges = span_of(array.to_stored(), box, 0.5);
  for (int axis = 0; axis < box.rank(); ++axis) {
    const double before = static_cast<double>(extent.start[axis]) - 0.5 - edges.low[axis];
    const double after = edges.high[axis] + 0.5 - static_cast<double>(extent.end(axis));
    if (std::max(before, after) > kAlmostOne) return true;
  }
  return false;
}

std::string coverage_text(const SourceArray& array, const Box& box) {
  const VoxelMap map = array.to_stored();
  const double share = map.is_diagonal() ? static_cast<double>(covered_part(array, box).size.product()) /
                                               static_cast<double>(box.size.product())
                                         : oblique_share(map, box, spatial_part(array.extent()));
  return share < 0.001 ? "under 0.1%" : fmt::format("{:.1f}%", std::min(100 * share, 99.9));
}

Box covered_part(const SourceArray& array, const Box& box) {
  if (array.covered()) return intersect(box, *array.covered());
  return array.is_partial() ? box_within(array.to_stored(), box, spatial_part(array.extent())) : box;
}

}  // namespace patchfeed
