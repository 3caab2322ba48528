#include "client/state.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/box.h"
#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int kVersion = 1;
// It is no digest, but the daemon's reason why windows have other places in an epoch than they once had.
constexpr const char* kFormerOrder = "former order";

LoaderState parse(const std::string& text) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    if (json.at("version") != kVersion) {
      fail(ErrorCode::kState, "the state has version {}, which this release does not know; upgrade patchfeed",
           json.at("version").dump());
    }
    if (json.at("epoch").is_number_unsigned() && json.at("consumed").is_number_unsigned()) {
      return {json.at("epoch").get<int64_t>(), json.at("consumed").get<int64_t>(),
              json.at("digests").get<std::map<std::string, std::string>>()};
    }
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kState, "not a loader's state ({}); pass what state_dict() returned", error.what());
  }
  fail(ErrorCode::kState, "the state's epoch and consumed must be whole numbers; pass what state_dict() returned");
}

}  // namespace

std::string state_to_json(const LoaderState& state) {
  std::map<std::string, std::string> digests = state.digests;
  // Measured numbers tell replicas apart, but their last bits may change between releases.
  digests.erase("statistics");
  digests.erase(kFormerOrder);
  return nlohmann::json{
      {"version", kVersion}, {"epoch", state.epoch}, {"consumed", state.consumed}, {"digests", digests}}
      .dump();
}

LoaderState state_from_json(const std::string& text, const std::map<std::string, std::string>& digests,
                            int64_t samples) {
  LoaderState state = parse(text);
  std::vector<std::string> differing;
  bool is_former = false;
  for (const auto& [name, digest] : digests) {
    if (name == "statistics" || name == "deal" || name.starts_with("former ") || state.digests[name] == digest)
      continue;
    // State that has the former digest itself is from after the change.
    const auto former = digests.find("former " + name);
    if (former != digests.end() && !state.digests.contains(former->first) &&
        (former->second == "any" || former->second == state.digests[name])) {
      is_former = true;
    } else {
      differing.push_back(name);
    }
  }
  // Only streams that deal their subjects by id have this digest.
  if (digests.contains("deal") && !state.digests.contains("deal") && std::ranges::count(differing, "subjects") > 0) {
    fail(ErrorCode::kState,
         "the state was saved with other subjects: its folds or split came from an earlier release or a manifest, and "
         "this spec deals them anew; pin the earlier deal with patchfeed split SPEC --out cases.csv, and name it in "
         "subjects.manifest and subjects.deal");
  }
  if (!differing.empty()) {
    fail(ErrorCode::kState,
         "the state was saved with other {}; open the spec and data that it came from (with shard, on the same rank), "
         "or start afresh with set_epoch",
         list_text(differing));
  }
  if (is_former && state.consumed > 0 && digests.contains(kFormerOrder)) {
    fail(ErrorCode::kState,
         "the state is from within epoch {0}, and to go on would skip or repeat samples, since {1}; set its "
         "\"consumed\" to 0 to start that epoch again, or call set_epoch({2}) in place of loading it to start the next",
         state.epoch, digests.at(kFormerOrder), std::min(state.epoch, kMaxCount) + 1);
  }
  if (state.epoch < 0 || state.epoch > kMaxCount || state.consumed < 0 || state.consumed > samples) {
    fail(ErrorCode::kState, "the state's place, sample {} of epoch {}, is outside epochs of {}; pass it unchanged",
         state.consumed, state.epoch, samples);
  }
  return state;
}

}  // namespace patchfeed
