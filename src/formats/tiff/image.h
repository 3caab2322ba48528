#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tiff/series.h"

// From pages to what they mean: a place, real values, a mask and a pyramid.
namespace patchfeed::tif {

// One resolution of an image.
struct Resolution {
  std::string inner;                    // its name in the file
  Series series;                        // its letters, spacing, unit and origin are not used
  std::array<double, 2> factors{1, 1};  // the full resolution's columns and rows in one of its pixels
  std::optional<Series> mask;
  std::optional<size_t> subdirectory;  // which one of each page of the full resolution it is
};

// Opens `pyramid[level]`, whose levels are those after it. The first is the full resolution, whose series says where
// all of them lie and what their values mean.
std::unique_ptr<Volume> open_image(const Probe& probe, const std::vector<Resolution>& pyramid, size_t level);

// `all[index]` and its levels, finest first, with their masks. Only the first series has levels among the others.
// Levels in sub-directories have only their first page until complete_level().
std::vector<Resolution> pyramid_of(const Probe& probe, const std::vector<Series>& all, size_t index);
void complete_level(const Probe& probe, std::vector<Resolution>& pyramid, size_t level);

// The one among `all` that is an internal mask of `series`.
std::optional<Series> mask_of(const Series& series, const std::vector<Series>& all);

}  // namespace patchfeed::tif
