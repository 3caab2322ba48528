#pragma once

#include <string>
#include <vector>

#include "catalog/subject.h"

namespace patchfeed {

// Voxels whose lengths differ by more than this share count as of different sizes.
inline constexpr double kSpacingTolerance = 0.01;

// Notices, in constant memory, where a stream's subjects differ in what the spec could even out.
class Variety {
 public:
  // How each of warnings() starts.
  static constexpr std::string_view kLead = "subjects differ in ";

  // `spec` is borrowed.
  explicit Variety(const CatalogSpec& spec) : spec_(spec) {}

  // For a subject that has opened. Throws kData if the spec gives a length and no unit, and the files mix theirs.
  void add_units(const Subject& subject);
  // For one that has its geometry.
  void add(const Subject& subject);
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  struct Length {
    double value = 0;
    double unit = 0;
    std::string name;
  };

  [[nodiscard]] double in_common_unit(const Length& length) const;

  const CatalogSpec& spec_;
  double unit_ = 0;  // the first that a file names
  std::string unit_source_;
  std::array<Length, VoxelMap::kAxes> shortest_;
  std::array<Length, VoxelMap::kAxes> longest_;
  std::vector<std::pair<std::string, std::string>> orientations_;  // the first two, each with an array's name
};

// The length of a subject's voxels on one of the stream's axes, as `spacing` counts it. 0 if unknown, or not in space.
double served_length(const CatalogSpec& spec, const Subject& subject, int axis);
// Where the axes of its reference point, unless the spec settles that or could not. Else empty.
std::string served_orientation(const CatalogSpec& spec, const Subject& subject);

}  // namespace patchfeed
