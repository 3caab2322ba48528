#include "formats/dicom/place.h"

#include <algorithm>

#include "formats/dicom/frames.h"

namespace patchfeed::dicom {
namespace {

// The sine of the angle up to which directions are the same.
constexpr double kSameDirection = 2e-3;

Vector vector_at(const std::vector<double>& values, size_t first) {
  return {values[first], values[first + 1], values[first + 2]};
}

// Throws kData if the attribute is there, and is not `count` numbers.
std::vector<double> numbers_of(const Header& header, const DataSet& holder, Tag tag, size_t count) {
  std::vector<double> values = holder.numbers(tag, count);
  if (values.empty() && holder.text(tag).find_first_not_of("\\ ") != std::string_view::npos) {
    fail_damaged(*header.file, "its position, orientation or spacing is not numbers");
  }
  return values;
}

FramePlace place_of(const Header& header, const FrameTags& tags) {
  const auto find = [&](Tag group, Tag tag, size_t count) {
    const DataSet holder = tags.holder(group, tag);
    // Nuclear medicine keeps a volume's place with its detector.
    return numbers_of(header, holder.has(tag) ? holder : tags.file.first_item(Tag::kDetectors), tag, count);
  };
  FramePlace place;
  std::vector<double> spacing = find(Tag::kPixelMeasures, Tag::kPixelSpacing, 2);
  if (spacing.empty()) spacing = tags.file.numbers(Tag::kImagerPixelSpacing, 2);
  if (!spacing.empty() && spacing[0] > 0 && spacing[1] > 0) {
    place.row_spacing = spacing[0];
    place.column_spacing = spacing[1];
  }
  place.slice_spacing = tags.number(Tag::kPixelMeasures, Tag::kSpacingBetweenSlices).value_or(0);
  place.thickness = std::abs(tags.number(Tag::kPixelMeasures, Tag::kSliceThickness).value_or(0));
  const std::vector<double> position = find(Tag::kPlanePosition, Tag::kPosition, 3);
  const std::vector<double> cosines = find(Tag::kPlaneOrientation, Tag::kOrientation, 6);
  if (position.empty() || cosines.empty()) return place;
  const Vector row = vector_at(cosines, 0);
  const Vector column = vector_at(cosines, 3);
  // Zeros stand for an unknown orientation.
  if (length(cross(row, column)) < 0.1) return place;
  place.position = vector_at(position, 0);
  place.along_row = row / length(row);
  place.along_column = column / length(column);
  return place;
}

}  // namespace

void place_array(ArrayInfo& info, const Grid& grid, int first_spatial_axis) {
  Affine& affine = info.affine.emplace();
  for (int column = 0; column < 4; ++column) {
    const Vector& vector = column < 3 ? grid.steps[column] : grid.origin;
    affine[0][column] = 0 - vector.x;
    affine[1][column] = 0 - vector.y;
    affine[2][column] = vector.z + 0;
  }
  info.frame = Frame::kPatient;
  info.unit = unit_named("mm");
  info.spacing.resize(info.shape.rank());
  info.axes.resize(info.shape.rank());
  for (int i = 0; i < 3; ++i) {
    info.spacing[first_spatial_axis + 2 - i] = length(grid.steps[i]);
    info.axes[first_spatial_axis + 2 - i] = axis_named(std::string_view("xyz").substr(i, 1));
  }
}

std::optional<Grid> grid_across(const Vector& normal, const Volume& reference, const Coords& spatial_axes) {
  const ArrayInfo& info = reference.info();
  if (!info.affine || info.is_placeholder || info.frame != Frame::kPatient) return std::nullopt;
  const double millimetres = info.unit == 0 ? 1 : info.unit / unit_named("mm");
  const auto column = [&](int i) {
    const Affine& affine = *info.affine;
    return Vector{-affine[0][i], -affine[1][i], affine[2][i]} * millimetres;
  };
  Grid grid{column(3)};
  int across = 0;
  int within = 0;
  for (int i = 0; i < 3; ++i) {
    const bool is_across = !(std::abs(dot(column(i), normal)) < kSameDirection * length(column(i)));
    if (is_across ? across++ > 0 : within == 2) return std::nullopt;
    const int place = is_across ? 2 : within++;
    grid.steps[place] = column(i);
    if (i < spatial_axes.rank())
      grid.counts[place] = info.shape[static_cast<int>(spatial_axes[spatial_axes.rank() - 1 - i])];
  }
  if (!std::isnormal(dot(cross(grid.steps[0], grid.steps[1]), grid.steps[2])) || !std::isfinite(length(grid.origin))) {
    return std::nullopt;
  }
  return grid;
}

DataSet FrameTags::holder(Tag group, Tag tag) const {
  for (const DataSet& groups : {own, shared}) {
    if (const DataSet item = groups.first_item(group); item.has(tag)) return item;
  }
  return file;
}

Vector FramePlace::normal() const {
  const Vector across = cross(along_row, along_column);
  return across / length(across);
}

bool FramePlace::is_like(const FramePlace& other) const {
  const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-4 * std::max(a, b); };
  return position.has_value() == other.position.has_value() &&
         length(along_row - other.along_row) < kSameDirection / 4 &&
         length(along_column - other.along_column) < kSameDirection / 4 && is_near(row_spacing, other.row_spacing) &&
         is_near(column_spacing, other.column_spacing);
}

Grid FramePlace::grid(const Coords& rows_and_columns) const {
  const auto or_one = [](double spacing) { return spacing > 0 ? spacing : 1; };
  return {position.value_or(Vector()),
          {along_row * or_one(column_spacing), along_column * or_one(row_spacing),
           normal() * or_one(slice_spacing != 0 ? std::abs(slice_spacing) : thickness)},
          {rows_and_columns[1], rows_and_columns[0], 1}};
}

void for_each_frame(const Header& header, int64_t count,
                    FunctionRef<void(int64_t, const FrameTags&, const FramePlace&)> visit) {
  FrameTags tags{header.data, header.data.first_item(Tag::kSharedGroups)};
  if (!header.data.bytes(Tag::kPerFrameGroups).value_or("").empty()) {
    int64_t frame = 0;
    header.data.for_each_item(Tag::kPerFrameGroups, [&](const DataSet& own) {
      tags.own = own;
      if (frame < count) visit(frame, tags, place_of(header, tags));
      ++frame;
    });
    if (frame != count) fail_damaged(*header.file, "it describes another number of frames than it has");
    return;
  }
  // Older files with many frames give the first one's place, and then offsets or a step.
  const FramePlace first = place_of(header, tags);
  const std::vector<double> offsets = header.data.numbers(Tag::kGridFrameOffsets, count);
  const bool is_in_time = header.data.has(Tag::kFrameTime) || header.data.has(Tag::kFrameTimeVector);
  const bool is_stack = count == 1 || !offsets.empty() || (first.slice_spacing != 0 && !is_in_time);
  for (int64_t frame = 0; frame < count; ++frame) {
    FramePlace place = first;
    if (first.position && is_stack) {
      const double height =
          offsets.empty() ? static_cast<double>(frame) * first.slice_spacing : offsets[frame] - offsets[0];
      place.position = *first.position + first.normal() * height;
    } else {
      place.position.reset();
    }
    visit(frame, tags, place);
  }
}

std::optional<double> step_through(std::span<const double> heights, double step) {
  if (!(step > kSamePlace)) return std::nullopt;
  // Gap by gap, since `step` may be rounded.
  double steps = 0;
  for (size_t i = 1; i < heights.size(); ++i) {
    const double gap = std::round((heights[i] - heights[i - 1]) / step);
    if (gap < 1) return std::nullopt;
    steps += gap;
  }
  if (steps == 0) return step;
  const double exact = (heights.back() - heights.front()) / steps;
  const auto fits = [&](double height) {
    return std::abs(std::remainder(height - heights[0], exact)) <= tolerance(exact);
  };
  if (steps > kMaxFrames || std::abs(exact - step) > tolerance(step) || !std::ranges::all_of(heights, fits))
    return std::nullopt;
  return exact;
}

double least_gap(std::span<const double> heights) {
  double least = 0;
  for (size_t i = 1; i < heights.size(); ++i) {
    if (i == 1 || heights[i] - heights[i - 1] < least) least = heights[i] - heights[i - 1];
  }
  return least;
}

std::vector<double> distinct(std::vector<double> heights, double apart) {
  std::ranges::sort(heights);
  heights.erase(std::unique(heights.begin(), heights.end(), [&](double a, double b) { return b - a <= apart; }),
                heights.end());
  return heights;
}

}  // namespace patchfeed::dicom
