#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace patchfeed {

// How many pixels of an image of `full` size lie along each side of one of its level's, where the file does not say.
// Writers shrink by a whole factor and round the size either way, so the ratio of the sizes is only the last resort.
inline std::array<double, 2> pyramid_factors(const std::array<int64_t, 2>& full, const std::array<int64_t, 2>& level) {
  const std::array ratios{static_cast<double>(full[0]) / static_cast<double>(level[0]),
                          static_cast<double>(full[1]) / static_cast<double>(level[1])};
  const double ratio = ratios[full[0] >= full[1] ? 0 : 1];
  for (const double factor : {std::exp2(std::round(std::log2(ratio))), std::round(ratio)}) {
    const auto fits = [&](size_t axis) {
      return std::abs(static_cast<double>(full.at(axis)) / factor - static_cast<double>(level.at(axis))) < 1;
    };
    if (factor > 1 && fits(0) && fits(1)) return {factor, factor};
  }
  return ratios;
}

}  // namespace patchfeed
