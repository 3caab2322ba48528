#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <unordered_map>

namespace patchfeed {

// What a run of values holds, whatever their order.
struct ValueTally {
  size_t max_classes = 0;  // how many different values to count one by one

  int64_t finite = 0;
  int64_t nans = 0;
  int64_t infinities = 0;
  int64_t fractions = 0;
  double a_fraction = 0;
  double lowest = std::numeric_limits<double>::infinity();  // of the finite ones
  double highest = -std::numeric_limits<double>::infinity();
  // Empty once `max_classes` is exceeded.
  std::unordered_map<double, int64_t> classes;

  void add(std::span<const double> values);
};

}  // namespace patchfeed
