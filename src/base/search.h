#pragma once

#include <cstdint>

namespace patchfeed {

// The first number below `count` for which `holds` is true, or `count`. Once true, it must stay so.
template <typename Predicate>
int64_t first_where(int64_t count, const Predicate& holds) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + (count - low) / 2;
    if (holds(middle)) {
      count = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace patchfeed
