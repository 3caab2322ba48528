#pragma once

#include <string>

#include "patchfeed/v1/spec.pb.h"

namespace patchfeed {

inline constexpr int64_t kMaxSpecBytes = int64_t{1} << 20;

// Reads YAML or JSON into the schema, making relative paths start at the absolute `folder`. Checks keys, types and
// choices, and throws kSpec with `origin` and the line; whether the keys make sense together is the daemon's to say.
v1::StreamSpec parse_spec(const std::string& bytes, const std::string& origin, const std::string& folder);

}  // namespace patchfeed
