#pragma once

#include <map>

#include "base/budget.h"
#include "formats/volume.h"
#include "inspection/value_tally.h"

namespace patchfeed {

// Of an array's values as a stream sees them, all channels together. All but the counts are of the finite ones.
struct ArrayStatistics {
  static constexpr std::array kPercents{0.5, 25.0, 50.0, 75.0, 99.5};
  static constexpr size_t kMaxClasses = 4096;

  ValueTally tally{kMaxClasses};
  int64_t nodata = 0;  // voxels with the file's own mark, which count nowhere else
  double mean = 0;
  double deviation = 0;
  std::array<double, kPercents.size()> percentiles{};  // as numpy.percentile has them, of the values as float32
  std::array<int64_t, 16> histogram{};                 // in equal bins from the lowest value to the highest

  // Empty unless all values are whole, and there are at most kMaxClasses different ones.
  [[nodiscard]] std::map<double, int64_t> classes() const;
};

// Reads the prepared volume twice, in memory from `budget`. `progress` gets the work done and its total.
ArrayStatistics statistics_of(const Volume& volume, Budget& budget, FunctionRef<void(int64_t, int64_t)> progress);

}  // namespace patchfeed
