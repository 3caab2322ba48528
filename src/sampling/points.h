#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/subject.h"
#include "sampling/sampler_spec.h"

namespace patchfeed {

// The roles of the columns in the table of a `points` sampler.
struct PointColumns {
  std::vector<size_t> coordinates;  // in the order of sampler.coordinates, else of the table
  std::string axis_names;           // for each of them, the axis that its heading names, or ' '
  std::vector<size_t> numbers;      // the further ones, that are mostly numbers
  std::vector<std::string> header;  // of every column, as plain names
  bool are_stated = false;          // by sampler.coordinates
};

// Reads only the table's first rows. Throws kData.
PointColumns find_point_columns(Storage& storage, const SamplerSpec& spec);

// The stream's axis for each coordinate. Those that name none take the remaining axes in order.
Coords axes_of_coordinates(const PointColumns& columns, const CatalogSpec& catalog, const Subject& model);

// For points in the world: the place of each coordinate among x, y, z and the other axes, likewise.
Coords world_axes_of_coordinates(const PointColumns& columns);

// In metres, the unit that a heading such as x_mm ends in; or 0.
double unit_of_heading(const std::string& heading);

}  // namespace patchfeed
