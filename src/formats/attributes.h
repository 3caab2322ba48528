#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/volume.h"

// The conventions that HDF5, Zarr and N5 share, since the same programs write their attributes.
namespace patchfeed {

// An object's attributes. Each call gives nothing for one that is absent, long, or of another type. In JSON, "a/b" is
// the member b of a.
class Attributes {
 public:
  virtual ~Attributes() = default;

  // Of any rank, in C order. A long double holds any 64-bit integer.
  [[nodiscard]] virtual std::vector<long double> numbers(const std::string& name) const = 0;
  [[nodiscard]] virtual std::vector<std::string> texts(const std::string& name) const = 0;

  // These give nothing for a list.
  [[nodiscard]] std::optional<double> number(const std::string& name) const;
  [[nodiscard]] std::string text(const std::string& name) const;
};

// The order in which an attribute lists the axes.
enum class AxisOrder { kSlowestFirst, kFastestFirst };

// Names the axes, unless they have names, by ilastik's `axistags`, `axis_names`, `axes` or COSEM's `transform`.
void read_axis_names(const Attributes& attributes, AxisOrder order, ArrayInfo& info);

// Sets the spacing and the place from `resolution` or `voxel_size` with `offset`, from Fiji's `element_size_um` or
// `pixelResolution`, or from `transform`. An offset is that of the first voxel's corner, as in gunpowder and daisy.
// `factors` are how much coarser the array is than `resolution` or `pixelResolution` says, as those list the axes; or
// empty.
void read_voxel_size(const Attributes& attributes, AxisOrder order, ArrayInfo& info,
                     const std::vector<long double>& factors = {});

// Sets the place and nodata that patchfeed's own writers leave. False if the array has none.
bool read_own_attributes(const Attributes& attributes, ArrayInfo& info);

// Of the words "plain", "patient" and "map".
std::optional<Frame> frame_named(std::string_view name);
std::string_view frame_name(Frame frame);

}  // namespace patchfeed
