#pragma once

// The units of EPSG's registry. PROJ would tell them too, but takes more memory than a small daemon has.
namespace patchfeed::tif {

// The length of a linear unit in metres; 0 if it is unknown.
double epsg_unit(int unit_code);
// The same for the unit of a projected system, which GeoTIFF 1.1 leaves out.
double epsg_unit_of_system(int system_code);

}  // namespace patchfeed::tif
