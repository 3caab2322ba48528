#pragma once

#include <map>
#include <string>

#include "dataset/statistics.h"

// The JSON that `patchfeed stats` writes and `normalize: {from: ...}` reads.
namespace patchfeed {

struct FieldStatistics {
  std::string source;
  std::string kind;
  std::array<double, 2> percentiles{};
  std::vector<ChannelStatistics> channels;
};

std::string statistics_text(const std::map<std::string, FieldStatistics>& by_field);
// Whether `text` is such a file.
bool is_statistics_text(const std::string& text);
// The entry of `field`, or else the one entry of `source`. Throws kData.
FieldStatistics read_statistics(Storage& storage, const std::string& path, const std::string& field,
                                const std::string& source);

}  // namespace patchfeed
