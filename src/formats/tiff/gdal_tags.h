#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "formats/format.h"

// The two private tags in which GDAL says what a raster's values mean.
namespace patchfeed::tif {

inline constexpr uint32_t kGdalMetadataTag = 42112;
inline constexpr uint32_t kGdalNodataTag = 42113;

// One for each band; empty if they change no value.
std::vector<Scale> band_scales(const Probe& probe, std::string_view metadata, int64_t bands);

struct Nodata {
  std::optional<long double> value;
  // The stored values that it may stand for, where the text has too few digits to name one.
  std::optional<std::array<double, 2>> range;
};
Nodata nodata_of(std::string_view text, DType dtype);

}  // namespace patchfeed::tif
