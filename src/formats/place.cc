#include "formats/place.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "formats/text_fields.h"

namespace patchfeed {
namespace {

int row_named(std::string_view name) {
  constexpr std::array<std::string_view, 3> kNames{"x lon longitude easting rlon column width",
                                                   "y lat latitude northing rlat row height", "z depth"};
  const auto* found =
      std::ranges::find_if(kNames, [&](std::string_view names) { return std::ranges::count(words(names), name) > 0; });
  return found == kNames.end() ? -1 : static_cast<int>(found - kNames.begin());
}

// The world's axis for each column. Those that nothing names take what is left, in order.
std::array<int, 3> rows_of(const ArrayInfo& info, const std::vector<AxisPlace>& places) {
  const std::vector<int> placed = info.placed_axes();
  std::array<int, 3> rows{-1, -1, -1};
  const auto is_free = [&](int row) { return std::ranges::count(rows, row) == 0; };
  for (size_t column = 0; column < placed.size(); ++column) {
    int row = places[placed[column]].row;
    if (row < 0 && !info.axes.empty()) row = row_named(info.axes[placed[column]].name);
    if (row >= 0 && is_free(row)) rows.at(column) = row;
  }
  for (int& row : rows) {
    for (int candidate = 0; row < 0; ++candidate) {
      if (is_free(candidate)) row = candidate;
    }
  }
  return rows;
}

double to_unit_of(const ArrayInfo& info, const AxisPlace& place) {
  return info.unit > 0 && place.unit > 0 && place.unit != info.unit ? place.unit / info.unit : 1;
}

std::array<double, 3> normal_of(const Affine& a) {
  return {a[1][0] * a[2][1] - a[2][0] * a[1][1], a[2][0] * a[0][1] - a[0][0] * a[2][1],
          a[0][0] * a[1][1] - a[1][0] * a[0][1]};
}

double determinant_of(const Affine& affine) {
  const std::array<double, 3> normal = normal_of(affine);
  return normal[0] * affine[0][2] + normal[1] * affine[1][2] + normal[2] * affine[2][2];
}

double shrinkage_of(const Level& level) {
  return std::accumulate(level.scale.begin(), level.scale.end(), 1.0, std::multiplies());
}

}  // namespace

void set_axes(ArrayInfo& info, std::vector<NamedAxis> axes) {
  const auto says_nothing = [](const NamedAxis& axis) { return axis.name.empty() && axis.kind == AxisKind::kUnknown; };
  if (std::ssize(axes) != info.shape.rank() || std::ranges::all_of(axes, says_nothing)) return;
  const auto channel = std::ranges::find(axes, AxisKind::kChannel, &NamedAxis::kind);
  if (!info.channel_axis && channel != axes.end()) info.channel_axis = static_cast<int>(channel - axes.begin());
  info.axes = std::move(axes);
}

void set_axes(ArrayInfo& info, const std::vector<std::string>& names) {
  std::vector<NamedAxis> axes;
  std::ranges::transform(names, std::back_inserter(axes), axis_named);
  set_axes(info, std::move(axes));
}

void name_image_axes(ArrayInfo& info) {
  info.axes.resize(info.shape.rank());
  std::string_view unused = "xyz";
  for (int axis = info.shape.rank() - 1; axis >= 0; --axis) {
    if (axis == info.channel_axis) {
      info.axes[axis] = axis_named("c");
    } else if (info.axes[axis].kind == AxisKind::kUnknown && !unused.empty()) {
      info.axes[axis] = axis_named(std::exchange(unused, unused.substr(1)).substr(0, 1));
    }
  }
}

void set_spacing(ArrayInfo& info, const std::vector<AxisPlace>& places) {
  info.unit = 0;
  for (const int axis : info.placed_axes()) {
    if (info.unit == 0 && places[axis].step != 0) info.unit = places[axis].unit;
  }
  info.spacing.clear();
  for (const AxisPlace& place : places) info.spacing.push_back(spacing_from(place.step * to_unit_of(info, place)));
  if (info.channel_axis) info.spacing[*info.channel_axis] = 0;
}

void set_place(ArrayInfo& info, const std::vector<AxisPlace>& places) {
  set_spacing(info, places);
  info.affine.reset();
  const std::vector<int> placed = info.placed_axes();
  if (std::ranges::count_if(placed, [&](int axis) { return info.spacing[axis] > 0; }) < 2) return;
  const std::array<int, 3> rows = rows_of(info, places);
  Affine affine{};
  for (size_t column = 0; column < 3; ++column) {
    const AxisPlace place = column < placed.size() ? places[placed[column]] : AxisPlace{};
    affine.at(rows.at(column)).at(column) = place.step == 0 ? 1 : place.step * to_unit_of(info, place);
    affine.at(rows.at(column))[3] = place.origin * to_unit_of(info, place);
  }
  if (is_usable(affine)) info.affine = affine;
}

bool is_usable(const Affine& affine) {
  return std::isnormal(determinant_of(affine)) && std::isfinite(affine[0][3] + affine[1][3] + affine[2][3]);
}

Affine flattened(Affine affine) {
  const std::array<double, 3> normal = normal_of(affine);
  const double length = std::sqrt(std::inner_product(normal.begin(), normal.end(), normal.begin(), 0.0));
  if (!std::isnormal(length)) return affine;
  const double divisor = determinant_of(affine) < 0 ? -length : length;
  for (size_t row = 0; row < 3; ++row) affine.at(row)[2] = normal.at(row) / divisor + 0.0;  // with no -0
  return affine;
}

bool looks_like_placeholder(const Affine& affine) {
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < 4; ++column) {
      if (column != row && affine.at(row).at(column) != 0) return false;
    }
  }
  return affine[0][0] * affine[1][1] > 0 && affine[2][2] > 0;
}

void add_level(ArrayInfo& info, Level level) {
  const int rank = info.shape.rank();
  if (level.shape.rank() != rank || Box::whole(level.shape).empty()) return;
  for (int axis = 0; axis < rank; ++axis) {
    const auto fine = static_cast<double>(info.shape[axis]);
    const auto coarse = static_cast<double>(level.shape[axis]);
    if (std::ssize(level.scale) == axis) level.scale.push_back(fine / coarse);
    if (std::ssize(level.offset) == axis) level.offset.push_back((level.scale[axis] - 1) / 2);
    const double scale = level.scale[axis];
    const AxisKind kind = info.axes.empty() ? AxisKind::kUnknown : info.axes[axis].kind;
    if ((kind == AxisKind::kChannel || kind == AxisKind::kTime) && coarse != fine) return;
    // Rounding, even at each halving, loses or adds under one of its voxels at either end.
    const bool covers = std::abs(scale * coarse - fine) <= 2 * scale && std::abs(level.offset[axis]) <= scale;
    if (!covers || scale < 0.999) return;
  }
  const double shrinkage = shrinkage_of(level);
  if (shrinkage < 1.001 || !std::isfinite(shrinkage)) return;
  info.levels.insert(std::ranges::upper_bound(info.levels, shrinkage, {}, shrinkage_of), std::move(level));
}

}  // namespace patchfeed
