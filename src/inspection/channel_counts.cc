#include "inspection/channel_counts.h"

#include <algorithm>
#include <map>

namespace patchfeed {

EvenChannels even_out_channels(const std::vector<TriedSubject>& subjects) {
  EvenChannels even;
  std::vector<bool> is_odd(subjects.size());
  for (size_t source = 0; source < subjects.front().channels.size(); ++source) {
    std::map<int64_t, int64_t> counts;
    for (const TriedSubject& subject : subjects) ++counts[subject.channels[source]];
    const bool mixes_alpha = source == 0 && counts.contains(3) && counts.contains(4);
    if (mixes_alpha) counts[3] += counts.extract(4).mapped();
    const int64_t usual = std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
    const bool drops_alpha = mixes_alpha && usual == 3;
    even.drops_alpha |= drops_alpha;
    for (size_t i = 0; i < subjects.size(); ++i) {
      const int64_t own = subjects[i].channels[source];
      if (own != usual && !(drops_alpha && own == 4)) is_odd[i] = true;
    }
  }
  for (size_t i = 0; i < subjects.size(); ++i) {
    if (is_odd[i]) even.odd.push_back(subjects[i].id);
  }
  return even;
}

}  // namespace patchfeed
