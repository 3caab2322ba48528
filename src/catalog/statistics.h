#pragma once

#include <array>
#include <optional>
#include <vector>

#include "catalog/subject_table.h"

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
  bool skips_zeros = false;
};

// What a call takes for percentiles, besides Volume::kPrepareBytes for each thread.
inline constexpr int64_t kHistogramBytes = int64_t{5} << 19;

// One for each channel, over all subjects together. Exact, kept in a table, and the same bits for any number of
// threads.
std::vector<ChannelStatistics> measure(Storage& storage, const Catalog& catalog, const StatisticsQuery& query,
                                       const std::string& task, int threads, Reporter& reporter);

// The same for each subject by itself. Where the mask leaves a channel nothing, all voxels count. Thread-safe.
class SubjectStatistics {
 public:
  SubjectStatistics(Storage& storage, const Catalog& catalog, const StatisticsQuery& query, const std::string& task,
                    int threads, Reporter& reporter);

  [[nodiscard]] ChannelStatistics of(int64_t subject, int64_t channel) const {
    return entries_.tail<ChannelStatistics>(subject, 8 + channel * static_cast<int64_t>(sizeof(ChannelStatistics)));
  }
  [[nodiscard]] bool ignores_mask(int64_t subject) const { return entries_.tail<int64_t>(subject) != 0; }

 private:
  SubjectTable entries_;
};

}  // namespace patchfeed
