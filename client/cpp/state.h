#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace patchfeed {

// Users store this as JSON, and every later release must read it.
struct LoaderState {
  int64_t epoch = 0;
  int64_t consumed = 0;  // samples of that epoch, by all ranks
  std::map<std::string, std::string> digests;
};

std::string state_to_json(const LoaderState& state);
// Throws kState unless the text is a state with these `digests`, within an epoch of `samples`. State from before a
// corrected default may have the digest "former NAME" in place of NAME.
LoaderState state_from_json(const std::string& text, const std::map<std::string, std::string>& digests,
                            int64_t samples);

}  // namespace patchfeed
