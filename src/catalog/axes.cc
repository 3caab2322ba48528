#include "catalog/axes.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "kernels/float_kernels.h"

namespace patchfeed {
namespace {

constexpr char kNoLetter = '?';

NamedAxis axis_of(const ArrayInfo& info, const SourceSpec& source, int64_t axis) {
  if (axis < 0) return {"t", AxisKind::kTime};
  if (!source.axes.empty()) return axis_named(source.axes.substr(axis, 1));
  return info.axes.empty() ? NamedAxis() : info.axes[axis];
}

char letter_of(const NamedAxis& axis) {
  if (axis.kind == AxisKind::kTime) return 't';
  const auto is_among = [&](std::string_view names) { return names.find(' ' + axis.name + ' ') != std::string::npos; };
  if (is_among(" x lon longitude easting rlon column width ")) return 'x';
  if (is_among(" y lat latitude northing rlat row ")) return 'y';
  return is_among(" z depth ") ? 'z' : kNoLetter;
}

std::string given_letters(const SourceArray& array, const SourceSpec& source) {
  std::string letters;
  for (const int64_t axis : array.spatial_axes()) {
    const char letter = letter_of(axis_of(array.volume().info(), source, axis));
    letters += letters.find(letter) == std::string::npos ? letter : kNoLetter;
  }
  return letters;
}

int channel_axis_of(const Volume& volume, const SourceSpec& source) {
  const Coords& shape = volume.info().shape;
  if (source.axes.empty()) return source.is_companion ? -1 : volume.info().channel_axis.value_or(-1);
  if (std::ssize(source.axes) != shape.rank()) {
    fail(ErrorCode::kData, "{}: shape {} has {} axes, but sources.{}.axes names {}; give one letter for each",
         volume.name(), shape_text(shape), shape.rank(), source.name, source.axes.size());
  }
  const size_t letter = source.axes.find('c');
  return letter == std::string::npos ? -1 : static_cast<int>(letter);
}

// Leaves out axes until `rank` remain, as far as that is plain.
class Narrowing {
 public:
  Narrowing(const Volume& volume, const SourceSpec& source, AxisRoles& roles)
      : volume_(volume), source_(source), roles_(roles), axes_(roles.spatial) {}

  void to(size_t rank) {
    while (axes_.size() > rank) {
      const bool needs_channel = roles_.channel < 0 && axes_.size() == rank + 1;
      if (needs_channel && may_be_channel(axes_.front())) return make_channel(axes_.begin());
      if (drop_unused(axes_.size() - rank)) continue;
      if (needs_channel && kind(axes_.front()) == AxisKind::kSpace) {
        const auto other = std::ranges::find_if(axes_, [&](int axis) { return may_be_channel(axis); });
        if (other != axes_.end()) return make_channel(other);
      }
      if (axes_.size() == rank + 1 && !may_be_channel(axes_.front())) refuse_surplus();
      return;
    }
  }

  // Formats with a fixed set of axes, such as NIfTI's and OME's, give the unused ones length 1.
  bool drop_unused(size_t surplus) {
    const auto drop_first = [&](size_t among, auto suits) {
      const auto end = axes_.begin() + static_cast<ptrdiff_t>(among);
      const auto unused =
          std::find_if(axes_.begin(), end, [&](int axis) { return info().shape[axis] == 1 && suits(axis); });
      if (unused == end) return false;
      axes_.erase(unused);
      return true;
    };
    return drop_first(axes_.size(), [&](int axis) { return letter(axis) == 't'; }) ||
           drop_first(surplus, [](int) { return true; }) ||
           drop_first(axes_.size(), [&](int axis) { return letter(axis) == 'z'; });
  }

 private:
  [[nodiscard]] const ArrayInfo& info() const { return volume_.info(); }
  [[nodiscard]] AxisKind kind(int axis) const { return axis_of(info(), source_, axis).kind; }
  [[nodiscard]] char letter(int axis) const { return letter_of(axis_of(info(), source_, axis)); }
  [[nodiscard]] bool may_be_channel(int axis) const {
    return kind(axis) != AxisKind::kSpace && kind(axis) != AxisKind::kTime;
  }

  void make_channel(std::vector<int>::iterator axis) {
    roles_.channel = *axis;
    axes_.erase(axis);
  }

  [[noreturn]] void refuse_surplus() const {
    const auto named = [&](char wanted) {
      return std::ranges::find_if(axes_, [&](int axis) { return letter(axis) == wanted; });
    };
    auto surplus = named('t');
    if (surplus == axes_.end()) surplus = named('z');
    const int axis = surplus == axes_.end() ? axes_.front() : *surplus;
    const bool is_time = kind(axis) == AxisKind::kTime;
    std::string letters;
    for (int one = 0; one < info().shape.rank(); ++one) {
      const bool is_usable = letter(one) != kNoLetter && letters.find(letter(one)) == std::string::npos;
      letters += one == axis ? 'c' : is_usable ? letter(one) : static_cast<char>('i' + one);
    }
    const bool has_channels = roles_.channel >= 0 && info().shape[roles_.channel] > 1;
    fail(ErrorCode::kData,
         "{}: axis {} of shape {} is {}, and the fields' size has no entry for it; add one, which is 1 for samples of "
         "single {}{}",
         volume_.name(), axis, shape_text(info().shape), is_time ? "time" : "space", is_time ? "frames" : "slices",
         has_channels ? "" : fmt::format(", or make it the channels with sources.{}.axes: {}", source_.name, letters));
  }

  const Volume& volume_;
  const SourceSpec& source_;
  AxisRoles& roles_;
  std::vector<int>& axes_;
};

}  // namespace

AxisRoles roles_of(const Volume& volume, const SourceSpec& source, const CatalogSpec& catalog, bool is_still) {
  const Coords& shape = volume.info().shape;
  AxisRoles roles{channel_axis_of(volume, source), std::vector<int>(shape.rank())};
  std::iota(roles.spatial.begin(), roles.spatial.end(), 0);
  std::erase(roles.spatial, roles.channel);
  if (is_still) {
    roles.spatial.insert(roles.spatial.begin(), -1);
    return roles;
  }
  Narrowing narrowing(volume, source, roles);
  if (source.is_companion || catalog.every_axis_is_spatial) {
    if (source.is_companion && shape.rank() == 0) roles.spatial = {-1};
    while (!source.is_companion && roles.spatial.size() > kMaxSpatialRank && narrowing.drop_unused(1)) {
    }
    if (roles.spatial.empty() || roles.spatial.size() > kMaxSpatialRank) {
      fail(ErrorCode::kData, "{}: shape {} must have 1 to 4 axes besides a channel; reshape it, or set sources.{}.axes",
           volume.name(), shape_text(shape), source.name);
    }
    return roles;
  }
  narrowing.to(catalog.spatial_rank);
  if (std::ssize(roles.spatial) != catalog.spatial_rank) {
    fail(ErrorCode::kData,
         "{}: shape {} does not have the {} spatial axes of the fields' size, and at most a channel axis besides; "
         "change size, or set sources.{}.axes",
         volume.name(), shape_text(shape), catalog.spatial_rank, source.name);
  }
  return roles;
}

bool is_still_of(const Volume& volume, const SourceSpec& source, const SourceArray& reference,
                 const SourceSpec& reference_source) {
  const Coords& axes = reference.spatial_axes();
  if (source.is_companion || axes.rank() < 2 ||
      axis_of(reference.volume().info(), reference_source, axes[0]).kind != AxisKind::kTime) {
    return false;
  }
  const int rank = volume.info().shape.rank();
  if (rank - (channel_axis_of(volume, source) < 0 ? 0 : 1) != axes.rank() - 1) return false;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis_of(volume.info(), source, axis).kind == AxisKind::kTime) return false;
  }
  return true;
}

unsigned axes_beside_space(const SourceArray& array, const SourceSpec& source) {
  const auto kind = [&](int64_t axis) { return axis_of(array.volume().info(), source, axis).kind; };
  const Coords& axes = array.spatial_axes();
  const bool has_all_of_space = std::ranges::count(axes, AxisKind::kSpace, kind) >= 3;
  unsigned bits = 0;
  for (int axis = 0; axis < axes.rank(); ++axis) {
    const bool is_space =
        kind(axes[axis]) == AxisKind::kSpace || (kind(axes[axis]) == AxisKind::kUnknown && !has_all_of_space);
    if (!is_space) bits |= 1U << static_cast<unsigned>(axis);
  }
  return bits;
}

std::string axis_letters(const SourceArray& array, const SourceSpec& source) {
  std::string letters = given_letters(array, source);
  for (const char letter : std::string_view("xyzt")) {
    const size_t place = letters.rfind(kNoLetter);
    if (place != std::string::npos && letters.find(letter) == std::string::npos) letters[place] = letter;
  }
  return letters;
}

bool names_its_axes(const SourceArray& array, const SourceSpec& source) {
  const std::string letters = given_letters(array, source);
  return letters.find('x') != std::string::npos && letters.find('y') != std::string::npos;
}

}  // namespace patchfeed
