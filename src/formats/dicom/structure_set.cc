// RTSTRUCT: closed contours in parallel planes, for each region of interest.

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/dicom/frames.h"
#include "formats/dicom/place.h"
#include "formats/dicom/referenced_series.h"
#include "formats/dicom/volumes.h"
#include "formats/polygons/outline_volume.h"

namespace patchfeed::dicom {
namespace {

// Contours this close in height are in one plane. Their points are stored with few digits.
constexpr double kSamePlane = 0.1;
constexpr double kFarthest = 1e6;

// The outlines are in the coordinates of `u` and `v`.
struct Planes {
  Vector normal{0, 0, 1};
  double images = 0;  // how many the contours were drawn on; 0 if unknown
  std::vector<double> heights;

  [[nodiscard]] Vector u() const {
    const Vector axis = std::abs(normal.x) < 0.9 ? Vector{1, 0, 0} : Vector{0, 1, 0};
    const Vector within = axis - normal * dot(axis, normal);
    return within / length(within);
  }
  [[nodiscard]] Vector v() const { return cross(normal, u()); }

  [[nodiscard]] std::vector<double> numbers() const {
    std::vector<double> all{normal.x, normal.y, normal.z, images};
    all.insert(all.end(), heights.begin(), heights.end());
    return all;
  }
  static Planes from(std::span<const double> all) {
    return {{all[0], all[1], all[2]}, all[3], {all.begin() + 4, all.end()}};
  }
};

struct Contour {
  DataSet data;
  int64_t roi = 0;
  double height = 0;
  int32_t plane = 0;
};

void for_each_point(const File& file, const DataSet& contour, FunctionRef<void(const Vector&)> visit) {
  std::array<double, 3> point{};
  size_t count = 0;
  const bool are_numbers = contour.for_each_number(Tag::kContourData, [&](double value) {
    if (std::abs(value) > kFarthest) fail_damaged(file, "a contour lies more than a kilometre away");
    point[count++ % 3] = value;
    if (count % 3 == 0) visit({point[0], point[1], point[2]});
  });
  if (!are_numbers || count % 3 != 0) fail_damaged(file, "a contour's points are not triples of numbers");
}

// Its length is twice the contour's area.
Vector area_of(const File& file, const DataSet& contour) {
  std::optional<Vector> first;
  Vector before;
  Vector sum;
  for_each_point(file, contour, [&](const Vector& point) {
    if (!first) first = point;
    sum = sum + cross(std::exchange(before, point - *first), point - *first);
  });
  return sum;
}

std::vector<Contour> closed_contours(const File& file, const DataSet& data, HeaderMemory& memory) {
  if (!data.has(Tag::kRoiContours) || !data.has(Tag::kRois)) fail_damaged(file, "it ends before its contours");
  std::vector<Contour> contours;
  data.for_each_item(Tag::kRoiContours, [&](const DataSet& roi) {
    const double number = roi.number(Tag::kReferencedRoi).value_or(-1);
    roi.for_each_item(Tag::kContours, [&](const DataSet& contour) {
      if (!contour.text(Tag::kContourType).starts_with("CLOSED")) return;
      memory.add(3 * sizeof(Contour) + 32);
      contours.push_back({contour, static_cast<int64_t>(std::clamp(number, -1.0, 1e15))});
    });
  });
  return contours;
}

// Also gives each contour its plane.
Planes planes_of(const File& file, std::vector<Contour>& contours) {
  Planes planes;
  Vector largest;
  for (const Contour& contour : contours) {
    if (const Vector area = area_of(file, contour.data); length(area) > length(largest)) largest = area;
  }
  if (length(largest) > 1e-9) planes.normal = largest / length(largest);
  for (Contour& contour : contours) {
    double lowest = kFarthest * 2;
    double highest = -lowest;
    for_each_point(file, contour.data, [&](const Vector& point) {
      lowest = std::min(lowest, dot(point, planes.normal));
      highest = std::max(highest, dot(point, planes.normal));
    });
    if (highest - lowest > 3 * kSamePlane) {
      fail(ErrorCode::kData, "{}: the contours of ROI {} are not parallel to the others; export it without that ROI",
           file.name(), contour.roi);
    }
    contour.height = (lowest + highest) / 2;
    if (highest >= lowest) planes.heights.push_back(contour.height);
  }
  planes.heights = distinct(std::move(planes.heights), kSamePlane);
  for (Contour& contour : contours) {
    contour.plane =
        static_cast<int32_t>(std::ranges::upper_bound(planes.heights, contour.height) - planes.heights.begin()) - 1;
  }
  return planes;
}

void parse_contours(Budget& budget, const std::shared_ptr<const File>& file, DerivedBytes::Room room) {
  HeaderReader reader(budget, file->name());
  const DataSet data(reader.read(file, Question::kContours));
  OutlineBuilder builder(budget, file->name());
  std::vector<Contour> contours = closed_contours(*file, data, builder.memory());
  Planes planes = planes_of(*file, contours);
  data.first_item(Tag::kReferencedFrames)
      .first_item(Tag::kReferencedStudies)
      .first_item(Tag::kReferencedSeries)
      .for_each_item(Tag::kContourImages, [&](const DataSet&) { ++planes.images; });

  std::vector<std::string> names;
  std::map<int64_t, int32_t> layers;
  data.for_each_item(Tag::kRois, [&](const DataSet& roi) {
    const auto number = static_cast<int64_t>(std::clamp(roi.number(Tag::kRoiNumber).value_or(-2), -2.0, 1e15));
    if (std::ssize(names) == kMaxClasses) {
      fail(ErrorCode::kData, "{}: has more than {} ROIs, which is the limit; export fewer", file->name(), kMaxClasses);
    }
    builder.memory().add(kKiB);
    layers[number] = static_cast<int32_t>(names.size());
    names.push_back(roi.text(Tag::kRoiName).empty() ? fmt::format("ROI {}", number) : roi.name(Tag::kRoiName));
  });

  // The contours of a region in one plane are one shape, so that one inside another is a hole.
  const auto shape_of = [](const Contour& contour) { return std::pair(contour.roi, contour.plane); };
  std::ranges::stable_sort(contours, {}, shape_of);
  const Vector u = planes.u();
  const Vector v = planes.v();
  for (size_t i = 0; i < contours.size(); ++i) {
    const Contour& contour = contours[i];
    if (!layers.contains(contour.roi)) fail_damaged(*file, "it has contours of an ROI that it does not list");
    for_each_point(*file, contour.data, [&](const Vector& point) {
      builder.add_point({dot(point, u), dot(point, v)});
    });
    builder.end_ring();
    if (i + 1 < contours.size() && shape_of(contours[i + 1]) == shape_of(contour)) continue;
    const int32_t layer = layers[contour.roi];
    builder.end_shape({layer, contour.plane, static_cast<uint32_t>(layer + 1)});
  }
  builder.finish(names, planes.numbers(), room);
}

// Where the contours are not on the reference's slices, gives `grid` slices of their own.
void choose_slices(const std::string& name, const Volume& reference, const Planes& planes, Grid& grid) {
  const double rise = dot(grid.steps[2], planes.normal);
  const double bottom = dot(grid.origin, planes.normal);
  const auto is_on_a_slice = [&](double height) {
    return std::abs(std::remainder(height - bottom, rise)) <= kSamePlane + tolerance(std::abs(rise));
  };
  const std::optional<double> step = step_through(planes.heights, least_gap(planes.heights));
  const auto count = static_cast<double>(planes.heights.size());
  // A finer reference may have a slice at each of the contours, and others between them that these stand for.
  const bool is_coarser = step && *step > 1.5 * std::abs(rise) && count > 2 && planes.images > count &&
                          planes.images != static_cast<double>(grid.counts[2]);
  // A single plane has no thickness but the reference's.
  if (count < 2 || (!is_coarser && std::ranges::all_of(planes.heights, is_on_a_slice))) return;
  if (!step) {
    fail(ErrorCode::kData,
         "{}: its contours are neither evenly spaced nor on the slices of {}; make the series that they were drawn on "
         "the "
         "reference",
         name, reference.name());
  }
  grid.origin =
      grid.origin + grid.steps[2] * (((rise > 0 ? planes.heights.front() : planes.heights.back()) - bottom) / rise);
  grid.steps[2] = grid.steps[2] * (*step / std::abs(rise));
  // An empty slice beyond the reference's count keeps the shapes apart, since equal ones would be taken for a mistake.
  const int64_t slices = std::llround((planes.heights.back() - planes.heights.front()) / *step) + 1;
  grid.counts[2] = slices == grid.counts[2] ? slices + 1 : slices;
}

Projection project(const Planes& planes, const Grid& grid, ArrayInfo& info) {
  // The rows of the inverse of the grid's steps.
  const double volume = dot(cross(grid.steps[0], grid.steps[1]), grid.steps[2]);
  const Vector to_column = cross(grid.steps[1], grid.steps[2]) / volume;
  const Vector to_row = cross(grid.steps[2], grid.steps[0]) / volume;
  Projection projection{
      {dot(to_column, planes.u()), dot(to_column, planes.v()), dot(to_row, planes.u()), dot(to_row, planes.v())}};
  for (int32_t plane = 0; plane < std::ssize(planes.heights); ++plane) {
    const Vector offset = planes.normal * planes.heights[plane] - grid.origin;
    const double slice = std::round(dot(offset, planes.normal) / dot(grid.steps[2], planes.normal));
    if (slice < 0 || slice >= static_cast<double>(grid.counts[2])) continue;
    projection.slices.push_back({static_cast<int64_t>(slice), plane, {dot(to_column, offset), dot(to_row, offset)}});
  }
  for (const int axis : {2, 1, 0}) info.shape.push_back(grid.counts[axis]);
  place_array(info, grid, info.shape.rank() - 3);
  return projection;
}

Projection draw(const std::string& name, Planes planes, const Volume& reference, const Coords& spatial_axes,
                ArrayInfo& info) {
  const ArrayInfo& other = reference.info();
  if (!other.affine || other.is_placeholder || other.frame != Frame::kPatient) {
    fail(
        ErrorCode::kData,
        "{}: its contours are in the patient's coordinates, and {} does not say where it lies in those; use the series "
        "that they were drawn on",
        name, reference.name());
  }
  if (planes.heights.empty()) {
    const auto column = [&](int i) {
      return Vector{-(*other.affine)[0][i], -(*other.affine)[1][i], (*other.affine)[2][i]};
    };
    planes.normal = cross(column(0), column(1)) / length(cross(column(0), column(1)));
  }
  std::optional<Grid> grid = grid_across(planes.normal, reference, spatial_axes);
  if (!grid) {
    fail(ErrorCode::kData,
         "{}: its contours are not parallel to the slices of {}; make the series that they were drawn on the reference",
         name, reference.name());
  }
  const int64_t slices = grid->counts[2];
  choose_slices(name, reference, planes, *grid);
  info.is_cropped = grid->counts[2] != slices;
  Projection projection = project(planes, *grid, info);
  if (projection.slices.empty() && !planes.heights.empty()) {
    fail(ErrorCode::kData, "{}: none of its contours lies within the slices of {}; check that they are of one scan",
         name, reference.name());
  }
  return projection;
}

}  // namespace

std::unique_ptr<Volume> open_structure_set(const Probe& probe, const Header& header) {
  const std::string name = probe.name.text();
  const auto outlines = std::make_shared<const DerivedBytes>(
      probe.storage, Digest().add("RTSTRUCT 1").add(header.file->version()), header.file,
      [&budget = probe.storage.budget, file = header.file](DerivedBytes::Room room) {
        parse_contours(budget, file, room);
      });
  const DerivedBytes::Held held = outlines->get();
  const Outlines parsed(held.bytes);
  Planes planes = Planes::from(parsed.numbers());
  ArrayInfo info{.format = "DICOM RTSTRUCT",
                 .frame_of_reference = frame_of_reference({&header, 1}),
                 .modality = "RTSTRUCT",
                 .held_bytes = 64 * std::ssize(planes.heights)};
  name_layers(info, parsed.names());
  return make_outline_volume(name, std::move(info), 3, outlines,
                             [name, planes = std::move(planes), series = ReferencedSeries(header.data)](
                                 const Volume& reference, const Coords& axes, ArrayInfo& drawn) {
                               drawn.frame_of_reference = series.frame_on(reference, drawn.frame_of_reference);
                               return draw(name, planes, reference, axes, drawn);
                             });
}

}  // namespace patchfeed::dicom
