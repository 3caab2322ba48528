#pragma once

#include <array>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "formats/dicom/header.h"
#include "formats/volume.h"

// Where frames and contours lie. Vectors are in DICOM's LPS+, in millimetres.
namespace patchfeed::dicom {

struct Vector {
  double x = 0;
  double y = 0;
  double z = 0;

  Vector operator+(const Vector& other) const { return {x + other.x, y + other.y, z + other.z}; }
  Vector operator-(const Vector& other) const { return {x - other.x, y - other.y, z - other.z}; }
  Vector operator*(double factor) const { return {x * factor, y * factor, z * factor}; }
  Vector operator/(double divisor) const { return {x / divisor, y / divisor, z / divisor}; }
};

inline double dot(const Vector& a, const Vector& b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
inline Vector cross(const Vector& a, const Vector& b) {
  return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}
inline double length(const Vector& a) { return std::sqrt(dot(a, a)); }

// Positions this close are one.
inline constexpr double kSamePlace = 0.01;
// How far a slice may be from its place, since positions are stored rounded.
inline double tolerance(double step) { return kSamePlace + 0.05 * step; }

// A grid of voxels in the patient.
struct Grid {
  Vector origin;
  std::array<Vector, 3> steps;             // to the next column, row and slice
  std::array<int64_t, 3> counts{1, 1, 1};  // of columns, rows and slices
};

// Gives `info`, which has its shape, the affine, and names and spacing on three axes from `first_spatial_axis`.
void place_array(ArrayInfo& info, const Grid& grid, int first_spatial_axis);
// The grid of `reference`, with its axes turned so that the slices are those across `normal`. Empty if it has no place
// in a patient, or no such slices.
std::optional<Grid> grid_across(const Vector& normal, const Volume& reference, const Coords& spatial_axes);

// A frame's attributes: its own functional groups, those that all share, or the file's.
struct FrameTags {
  DataSet file;
  DataSet shared;
  DataSet own;

  // The data set that has `tag`, which belongs to `group`.
  [[nodiscard]] DataSet holder(Tag group, Tag tag) const;
  [[nodiscard]] std::optional<double> number(Tag group, Tag tag) const { return holder(group, tag).number(tag); }
};

struct FramePlace {
  std::optional<Vector> position;
  Vector along_row;  // of length 1, where there is a position
  Vector along_column;
  double column_spacing = 0;  // 0 if unknown
  double row_spacing = 0;
  double slice_spacing = 0;
  double thickness = 0;

  [[nodiscard]] Vector normal() const;
  // Whether the two have the same orientation and spacing, and both or neither a position.
  [[nodiscard]] bool is_like(const FramePlace& other) const;
  // With this frame as its one slice.
  [[nodiscard]] Grid grid(const Coords& rows_and_columns) const;
};

// Throws kData if the file does not describe `count` frames.
void for_each_frame(const Header& header, int64_t count,
                    FunctionRef<void(int64_t, const FrameTags&, const FramePlace&)> visit);

// The step that puts each of `heights`, which ascend, a whole number of steps from the first, and is about `step`.
std::optional<double> step_through(std::span<const double> heights, double step);
// The least distance between them; 0 if there is only one.
double least_gap(std::span<const double> heights);
// Sorted, and without those within `apart` of the one before.
std::vector<double> distinct(std::vector<double> heights, double apart);

}  // namespace patchfeed::dicom
