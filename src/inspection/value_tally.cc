#include "inspection/value_tally.h"

#include <algorithm>
#include <cmath>

namespace patchfeed {

void ValueTally::add(std::span<const double> values) {
  // Labels come in long runs.
  for (size_t first = 0, end = 0; first < values.size(); first = end) {
    const double value = values[first];
    for (end = first + 1; end < values.size() && values[end] == value;) ++end;
    const auto count = static_cast<int64_t>(end - first);
    if (!std::isfinite(value)) {
      (std::isnan(value) ? nans : infinities) += count;
      continue;
    }
    finite += count;
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    if (value != std::trunc(value)) {
      if (fractions == 0) a_fraction = value;
      fractions += count;
    }
    if (max_classes == 0) continue;
    classes[value + 0.0] += count;  // adding 0 turns -0 into 0
    if (classes.size() <= max_classes) continue;
    classes.clear();
    max_classes = 0;
  }
}

}  // namespace patchfeed
