#include "catalog/viewpoint.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace patchfeed {
namespace {

// Two letters for each of the world's axes: the one towards which it grows, then the opposite.
constexpr std::string_view kDirections = "RLAPSI";

void orient(const SourceArray& array, const std::string& wanted, Viewpoint& viewpoint) {
  const int last = array.spatial_axes().rank() - 1;
  const std::optional<Affine>& affine = array.volume().info().affine;
  const std::string own = affine ? orientation_of(*affine) : "";
  if (last < 2 || own.empty()) {
    fail(ErrorCode::kData, "{}: {}; remove orientation from the spec", array.volume().name(),
         last < 2 ? "has under three spatial axes" : "its header gives no usable orientation");
  }
  for (int to = 0; to < 3; ++to) {
    for (int from = 0; from < 3; ++from) {
      if (kDirections.find(own[from]) / 2 != kDirections.find(wanted[to]) / 2) continue;
      viewpoint.source_axis[last - to] = last - from;
      viewpoint.reversed[last - to] = own[from] != wanted[to];
    }
  }
}

int64_t resampled_length(const SourceArray& array, const SourceSpec& source, int axis, double wanted) {
  const ArrayInfo& info = array.volume().info();
  const auto volume_axis = static_cast<int>(array.spatial_axes()[axis]);
  if (wanted == 0) return info.shape[volume_axis];
  const std::vector<double> spacing = array.own_spacing();
  const double own = spacing.empty() ? 0 : spacing[axis];
  if (!(own > 0)) {
    fail(ErrorCode::kData, "{}: its header gives no spacing on axis {}; state it in sources.{}.spacing",
         array.volume().name(), axis, source.name);
  }
  const double length = std::nearbyint(static_cast<double>(info.shape[volume_axis]) * own / wanted);
  if (!(length < 0x1p40)) {
    fail(ErrorCode::kData, "{}: spacing {} in place of {} gives too many voxels; give spacing in the file's units",
         array.volume().name(), wanted, own);
  }
  return std::max<int64_t>(1, static_cast<int64_t>(length));
}

}  // namespace

Viewpoint viewpoint_of(const SourceArray& reference, const SourceSpec& source, const CatalogSpec& spec) {
  const int rank = reference.spatial_axes().rank();
  Viewpoint oriented;
  std::iota(oriented.source_axis.begin(), oriented.source_axis.end(), 0);
  if (!spec.orientation.empty()) orient(reference, spec.orientation, oriented);
  Viewpoint seen;
  for (int axis = 0; axis < rank; ++axis) {
    const int from = spec.transpose.empty() ? axis : spec.transpose[axis];
    seen.source_axis[axis] = oriented.source_axis[from];
    seen.reversed[axis] = oriented.reversed[from];
    seen.shape.push_back(
        resampled_length(reference, source, seen.source_axis[axis], spec.spacing.empty() ? 0 : spec.spacing[from]));
  }
  if (checked_product(seen.shape) < 0) {
    fail(ErrorCode::kData, "{}: resampled to {}, it has too many voxels; give spacing in the file's units",
         reference.volume().name(), shape_text(seen.shape));
  }
  return seen;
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
