#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "formats/tiff/series.h"

// What ImageJ writes into the first page's description.
namespace patchfeed::tif {

// Empty if the description is not ImageJ's, or does not fit the pages.
std::optional<Series> imagej_series(const std::shared_ptr<const Contents>& contents);

Calibration imagej_calibration(std::string_view description);

// What a calibration makes of a page's values: a scale, a PixelRules's curve, or neither where ImageJ applies none.
struct CalibratedValues {
  std::optional<Scale> scale;
  std::vector<float> curve;
};
CalibratedValues calibrate(const Calibration& calibration, const Page& page);

}  // namespace patchfeed::tif
