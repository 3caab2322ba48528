#include "catalog/alignment.h"

#include <cmath>

#include "base/error.h"
#include "catalog/viewpoint.h"

namespace patchfeed {
namespace {

using Vector = std::array<double, 3>;

// In voxels. A spacing that is written with three decimals drifts by almost a quarter over 512 of them.
constexpr double kRounding = 0.25;
// Up to half a voxel, each voxel's nearest partner is still its own.
constexpr double kHarmless = 0.51;

Vector column(const Affine& affine, size_t axis) { return {affine[0][axis], affine[1][axis], affine[2][axis]}; }

double determinant(const Vector& a, const Vector& b, const Vector& c) {
  return a[0] * (b[1] * c[2] - b[2] * c[1]) - a[1] * (b[0] * c[2] - b[2] * c[0]) + a[2] * (b[0] * c[1] - b[1] * c[0]);
}

const Affine& affine_of(const Placed& placed) { return *placed.array->volume().info().affine; }

bool has_usable_affine(const Placed& placed) {
  if (placed.source->is_aligned() || !placed.array->volume().info().affine) return false;
  const Affine& affine = affine_of(placed);
  return std::isnormal(determinant(column(affine, 0), column(affine, 1), column(affine, 2))) &&
         std::isfinite(affine[0][3] + affine[1][3] + affine[2][3]);
}

// Where the voxel of `from` lies among the voxels of `to`, by Cramer's rule.
Vector carried(const Vector& voxel, const Affine& from, const Affine& to) {
  Vector world{};
  for (size_t row = 0; row < 3; ++row) {
    world[row] =
        from[row][0] * voxel[0] + from[row][1] * voxel[1] + from[row][2] * voxel[2] + from[row][3] - to[row][3];
  }
  const Vector x = column(to, 0);
  const Vector y = column(to, 1);
  const Vector z = column(to, 2);
  const double whole = determinant(x, y, z);
  return {determinant(world, y, z) / whole, determinant(x, world, z) / whole, determinant(x, y, world) / whole};
}

struct Displacement {
  double voxels = 0;       // the most that any voxel is from its partner, on any axis
  bool reordered = false;  // the two fill the same box of the world, with axes reversed or swapped
};

// The map is affine, so the corners decide.
Displacement displacement(const Placed& placed, const Placed& model) {
  const Coords& shape = model.array->spatial_shape();
  const int axes = std::min(shape.rank(), 3);
  Vector last{};
  for (int axis = 0; axis < axes; ++axis) last[axis] = static_cast<double>(shape[shape.rank() - 1 - axis] - 1);
  double moved = 0;
  double from_a_corner = 0;
  for (unsigned number = 0; number < 8; ++number) {
    Vector corner{};
    for (unsigned axis = 0; axis < 3; ++axis) corner[axis] = (number >> axis & 1U) != 0 ? last[axis] : 0;
    const Vector there = carried(corner, affine_of(placed), affine_of(model));
    for (int axis = 0; axis < axes; ++axis) {
      moved = std::max(moved, std::abs(there[axis] - corner[axis]));
      from_a_corner = std::max(from_a_corner, std::min(std::abs(there[axis]), std::abs(there[axis] - last[axis])));
    }
  }
  const bool turned = orientation_of(affine_of(placed)) != orientation_of(affine_of(model));
  return {moved, turned && moved > kHarmless && from_a_corner <= kHarmless};
}

bool agree(const Placed& a, const Placed& b) { return displacement(a, b).voxels <= kRounding; }

// What nibabel's users (RAS) and ITK (LPS) write for an array whose place they were not given.
bool is_placeholder(const Affine& affine) {
  for (size_t row = 0; row < 3; ++row) {
    for (size_t axis = 0; axis < 4; ++axis) {
      if (axis != row && affine[row][axis] != 0) return false;
    }
  }
  return affine[0][0] * affine[1][1] > 0 && affine[2][2] > 0;
}

bool have_like_voxels(const Affine& a, const Affine& b) {
  const auto size = [](const Affine& m) { return std::abs(determinant(column(m, 0), column(m, 1), column(m, 2))); };
  return std::abs(size(a) / size(b) - 1) < 0.01;
}

// Images may lie apart on purpose, as the two of a registration do.
bool is_certain(const Placed& placed, const Placed& model, const Displacement& moved) {
  if (moved.reordered) return true;
  if (moved.voxels <= kHarmless || !placed.source->is_label || model.source->is_label) return false;
  if (placed.is_shared || model.is_shared || is_placeholder(affine_of(placed))) return false;
  return !is_placeholder(affine_of(model)) || have_like_voxels(affine_of(placed), affine_of(model));
}

Problem problem_of(const Placed& placed, const Placed& model, const CatalogSpec& spec, const std::string& subject) {
  const Displacement moved = displacement(placed, model);
  const std::string& name = placed.array->volume().name();
  const std::string& other = model.array->volume().name();
  const std::string own_letters = orientation_of(affine_of(placed));
  const std::string letters = orientation_of(affine_of(model));
  const bool turned = own_letters != letters;
  const std::string cause = turned ? fmt::format("orientation {} differs from {} ({})", own_letters, other, letters)
                                   : fmt::format("origin, spacing or direction differs from {}", other);
  const bool is_error = is_certain(placed, model, moved) || (turned && !spec.orientation.empty());
  return {is_error ? Problem::Severity::kError : Problem::Severity::kWarning, "alignment", name, subject,
          fmt::format("{}: {}, which displaces it by up to {:.1f} voxels; save the pair on one grid, or, if only the "
                      "header is wrong, set sources.{}.aligned: true",
                      name, cause, moved.voxels, placed.source->name)};
}

}  // namespace

void check_alignment(std::span<const Placed> arrays, const CatalogSpec& spec, const std::string& subject,
                     ProblemSink sink) {
  std::vector<Placed> all;
  std::ranges::copy_if(arrays, std::back_inserter(all), has_usable_affine);
  if (std::ranges::all_of(all, [&](const Placed& one) { return agree(one, all.front()); })) return;
  // The image with the most company is taken to be right, so that one odd file gives one report.
  const auto standing = [&](const Placed& one) {
    return std::pair(!one.source->is_label, std::ranges::count_if(all, [&](auto& other) { return agree(other, one); }));
  };
  const Placed& model = *std::ranges::max_element(all, {}, standing);
  for (const Placed& placed : all) {
    const auto is_its_image = [&](const Placed& other) { return !other.source->is_label && agree(placed, other); };
    if (agree(placed, model) || (placed.source->is_label && std::ranges::any_of(all, is_its_image))) continue;
    sink(problem_of(placed, model, spec, subject));
  }
}

}  // namespace patchfeed
