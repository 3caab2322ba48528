#pragma once

#include <string>
#include <vector>

#include "inspection/starter.h"
#include "json_output.h"

// The keys of the spec that `patchfeed init` writes.
namespace patchfeed::cli {

inline constexpr int64_t kStarterFolds = 5;

struct Entry {
  std::string key;
  Json value;
  std::string comment;
  bool is_suggestion = false;  // written as a comment
};

// Whether it has enough subjects for folds, and no parts of its own.
bool is_dealt(const Starter& starter);
bool is_split(const Starter& starter);
// `manifest` pins the deal, or is empty.
std::vector<Entry> entries_of(const Starter& starter, const std::string& manifest);

}  // namespace patchfeed::cli
