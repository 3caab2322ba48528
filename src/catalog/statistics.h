#pragma once

#include <array>
#include <optional>
#include <vector>

#include "catalog/catalog.h"

namespace patchfeed {

// Of a channel's finite stored values in the region, as float32, leaving out nodata.
struct ChannelStatistics {
  int64_t count = 0;
  double mean = 0;
  double deviation = 0;
  double low = 0;  // the two percentiles, where asked for
  double high = 0;
};

struct StatisticsQuery {
  size_t source = 0;
  std::optional<size_t> mask;  // a source with one channel; only voxels where it is not zero count
  std::optional<std::array<double, 2>> percentiles;
};

// What a call takes for percentiles, besides Volume::kPrepareBytes for each thread.
inline constexpr int64_t kHistogramBytes = int64_t{5} << 19;

// One for each channel, over all of `subjects` together. Exact, kept in the disk cache, and the same bits for any
// number of threads. `progress` gets the work done and its total, and may throw to abandon it.
std::vector<ChannelStatistics> measure(Storage& storage, const Catalog& catalog, std::span<const Subject> subjects,
                                       const StatisticsQuery& query, int threads,
                                       FunctionRef<void(int64_t, int64_t)> progress);

}  // namespace patchfeed
