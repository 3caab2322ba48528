#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace patchfeed {

// The parts of a header that say what an array means and where it lies, in the same terms for every format.

enum class AxisKind { kUnknown, kSpace, kTime, kChannel };

struct NamedAxis {
  std::string name;  // in lower case, as the file or its format calls it; or empty
  AxisKind kind = AxisKind::kUnknown;
};

// The axis that a name such as "z", "lat", "time" or "band" stands for, in any letter case.
NamedAxis axis_named(std::string_view name);

// Rows map a voxel's middle (i, j, k, 1) to the world's x, y and z. As in NIfTI, i is the index on the last spatial
// axis, and j and k are those before it. Where there are only two, the third column is a normal of length 1.
using Affine = std::array<std::array<double, 4>, 3>;

// What the world's coordinates are.
enum class Frame {
  kPlain,    // along the file's own x, y and z, as in microscopy
  kPatient,  // RAS+
  kMap,      // easting and northing, or longitude and latitude
};

// A unit of length is its size in metres, and 0 stands for none. These take and give names such as "um", and the first
// also knows the files' spellings, such as "micron" or "Angstrom".
double unit_named(std::string_view name);
std::string unit_name(double metres);

// GeoTIFF's tags, by number.
struct GeoTags {
  std::map<int, std::vector<double>> numbers;
  std::string ascii;
};

// A NIfTI header's two forms, for an output that must hold them unchanged.
struct NiftiForms {
  int qform_code = 0;
  int sform_code = 0;
  int xyzt_units = 0;
  std::array<double, 8> pixdim{};
  std::array<double, 6> quaternion{};  // quatern_b, c and d, then qoffset_x, y and z
  Affine sform{};
};

}  // namespace patchfeed
