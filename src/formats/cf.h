#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/attributes.h"

// The Climate and Forecast conventions, which NetCDF and xarray's Zarr follow.
namespace patchfeed::cf {

// The variables that describe an array. Each call gives nothing where there is no such variable.
class Variables {
 public:
  virtual ~Variables() = default;

  // Of the coordinate variable of one of the array's axes.
  [[nodiscard]] virtual std::unique_ptr<Attributes> coordinate_attributes(int axis) = 0;
  // As stored. The positions ascend.
  [[nodiscard]] virtual std::vector<double> coordinates(int axis, std::span<const int64_t> positions) = 0;
  // Of a variable beside the array.
  [[nodiscard]] virtual std::unique_ptr<Attributes> attributes_of(const std::string& name) = 0;
};

// Sets the scale, nodata, signedness and classes. Returns the further values that are missing, for
// with_missing_values().
std::vector<long double> read_values(const Attributes& attributes, ArrayInfo& info);

// For an array whose axes have their names: sets their kinds, and the spacing, unit, affine, frame and CRS.
void read_place(const Attributes& attributes, Variables& variables, ArrayInfo& info);

}  // namespace patchfeed::cf
