#pragma once

#include <optional>
#include <string_view>

#include "patchfeed/v1/feed.pb.h"

namespace patchfeed::cli {

struct Verdict {
  std::string_view name;  // for programs
  std::string_view words;
};

// What a stream did between two readings of its daemon's status.
struct StreamRates {
  double samples_per_second = 0;
  double bytes_per_second = 0;
  // Shares of the time that passed.
  double trainer_waited = 0;
  double daemon_idle = 0;
  double sending = 0;
  // Shares of all the workers' time.
  double disk = 0;
  double decoding = 0;
  double transforms = 0;
  double copying = 0;
  std::optional<double> cache_hits;  // of the compressed chunks that were needed, those not decoded
  Verdict verdict;
};

// `before` is empty for a stream that began in between.
StreamRates rates_between(const v1::StreamStatus& before, const v1::StreamStatus& now, int threads);

}  // namespace patchfeed::cli
