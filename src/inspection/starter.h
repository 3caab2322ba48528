#pragma once

#include "base/box.h"
#include "base/dtype.h"
#include "base/reporter.h"
#include "inspection/layout.h"

namespace patchfeed {

// The choices of a first spec that the data decides.
struct Starter {
  Layout layout;                      // less the images that are not on the others' grid
  std::vector<std::string> ids;       // in byte order
  std::vector<std::string> unpaired;  // their ids
  std::vector<std::string> usable;    // the ids, less those that lack a file or were found damaged
  std::string image_axes;             // where the channel comes last and the file does not say so
  std::string orientation;            // the commonest; empty unless all have one
  std::vector<double> spacing;        // the median; empty unless all have one
  bool spacing_differs = false;
  Coords median_shape;  // at that spacing
  Coords patch;
  DType label_dtype = DType::kUInt8;
};

// Reads the headers of some hundred subjects, and passes over those that `patchfeed check` will report. Throws kData
// if none opens.
Starter choose_starter(Storage& storage, Layout layout, Reporter& reporter);

}  // namespace patchfeed
