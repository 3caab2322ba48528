#pragma once

#include <array>
#include <functional>
#include <memory>
#include <vector>

#include "formats/polygons/outlines.h"
#include "formats/volume.h"

namespace patchfeed {

// From the outlines' coordinates to a grid's columns and rows, where whole numbers are the pixels' middles.
struct Projection {
  static constexpr int64_t kEverySlice = -1;

  struct Slice {
    int64_t index = 0;  // over the axes between the layers and the rows, in C order
    int32_t plane = 0;
    PlanePoint offset;
  };

  std::array<double, 4> matrix{1, 0, 0, 1};  // by rows
  std::vector<Slice> slices;                 // those that show a plane
};

// Adds the spatial axes to `info`, and gives it its place. The rest is as Drawing::draw_on.
using Project = std::function<Projection(const Volume& reference, const Coords& spatial_axes, ArrayInfo& info)>;

// For classes that may overlap: each has a layer, in which its value is its number from 1. A single one needs no axis.
void name_layers(ArrayInfo& info, const std::vector<std::string>& names);

// A Drawing of `outlines`, which hold Outlines. A pixel is inside a shape if its middle is, and the highest value in a
// layer wins. `info` has no axis but that of the layers; until it is drawn, `rank` others of length 1 follow.
std::unique_ptr<Volume> make_outline_volume(const std::string& name, ArrayInfo info, int rank,
                                            std::shared_ptr<const DerivedBytes> outlines, Project project);

}  // namespace patchfeed
