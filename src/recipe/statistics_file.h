#pragma once

#include <map>
#include <string>

#include "catalog/statistics.h"
#include "recipe/normalize_spec.h"

// The JSON that `patchfeed stats` writes and `normalize: {from: ...}` reads.
namespace patchfeed {

struct FieldStatistics {
  std::string source;
  NormalizeSpec recipe;                     // what the field did; it has a kind and percentiles, and no file
  std::vector<ChannelStatistics> channels;  // over the dataset, whatever the recipe goes by
  std::vector<FieldStatistics> by_channel;  // in place of those two, where each channel has a recipe of its own

  [[nodiscard]] const FieldStatistics& of_channel(size_t channel) const {
    return by_channel.empty() ? *this : by_channel[std::min(channel, by_channel.size() - 1)];
  }
};

std::string statistics_text(const std::map<std::string, FieldStatistics>& by_field);
// Whether `text` is such a file.
bool is_statistics_text(const std::string& text);
// The entry of `field`, or else the one entry of `source`. Throws kData.
FieldStatistics read_statistics(Storage& storage, const std::string& path, const std::string& field,
                                const std::string& source);
// The saved recipe, with the keys that the field's `own` normalize states beside `from`. Throws kData.
NormalizeSpec follow(const NormalizeSpec& own, const FieldStatistics& saved, const std::string& field);

}  // namespace patchfeed
