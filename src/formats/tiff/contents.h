#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "formats/format.h"
#include "formats/tiff/gdal_tags.h"
#include "formats/tiff/tiff_file.h"

namespace patchfeed::tif {

inline constexpr int64_t kMaxPages = int64_t{1} << 20;

// ImageJ's curve from stored values to real ones.
struct Calibration {
  int function = -1;
  std::array<double, 5> coefficients{};
  bool clips_at_zero = false;
  bool operator==(const Calibration&) const = default;
};

// All that is read from a file's directories. What is not a page's is the first page's.
struct Contents {
  std::shared_ptr<const File> file;
  bool is_aperio = false;
  std::vector<Page> pages;
  std::string description;
  std::vector<std::pair<size_t, std::string>> shapes;  // pages whose description gives a shape
  std::array<double, 2> pixels_per_unit{};             // columns, rows
  double resolution_unit = 0;
  GeoTags geotags;
  std::vector<Scale> band_scales;
  Nodata nodata;
  Calibration calibration;
  int64_t stk_planes = 0;       // of a MetaMorph stack, which has one directory
  int64_t directory_bytes = 0;  // see TiffFile

  [[nodiscard]] bool is_geotiff() const { return !geotags.numbers.empty(); }
};

enum class Descriptions { kRead, kSkipped };
// What it takes, and the series that are made of it, goes to the probe's memory.
std::shared_ptr<const Contents> read_contents(const Probe& probe, const std::shared_ptr<const File>& file,
                                              Descriptions descriptions);

}  // namespace patchfeed::tif
