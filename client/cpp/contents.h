#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/schedule.h"
#include "patchfeed/error.h"

namespace patchfeed {

// What a daemon says of a stream as it opens.
struct Contents {
  std::string release;
  Schedule schedule;
  int64_t slot_bytes = 0;
  std::vector<std::string> subjects;
  std::vector<uint64_t> stamps;  // empty from a daemon that sends none
  std::vector<std::string> stitch_plans;
  std::map<std::string, std::string> digests;
  bool shared_memory = false;
};

// Why batches of a stream with `other` contents cannot stand in for those of the `first`; none if they can.
std::optional<Error> disagreement(const Contents& first, const Contents& other);

}  // namespace patchfeed
