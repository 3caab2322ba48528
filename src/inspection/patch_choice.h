#pragma once

#include "inspection/trial.h"

namespace patchfeed {

// The grid on which a first spec serves its subjects, and its window.
struct PatchChoice {
  std::vector<double> spacing;  // the median, with 0 for time; empty unless all have one
  std::string unit;             // of that, as a spec names it; or empty
  bool spacing_differs = false;
  Coords median_shape;  // at that spacing
  Coords patch;
  unsigned time_axes = 0;
};

// There is at least one subject, and all have the same axes.
PatchChoice choose_patch(const std::vector<TriedSubject>& subjects);

}  // namespace patchfeed
