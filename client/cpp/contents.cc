#include "client/contents.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace patchfeed {
namespace {

// Both lists are in byte order.
std::vector<std::string> only_in(const std::vector<std::string>& these, const std::vector<std::string>& others) {
  std::vector<std::string> only;
  std::ranges::set_difference(these, others, std::back_inserter(only));
  return only;
}

// Empty if there is none.
std::string change_of_data(const Contents& first, const Contents& other) {
  constexpr size_t kNamed = 5;
  if (const auto gone = only_in(first.subjects, other.subjects); !gone.empty()) {
    return "it lacks the subjects " + list_text(gone, kNamed);
  }
  if (const auto added = only_in(other.subjects, first.subjects); !added.empty()) {
    return "it has the further subjects " + list_text(added, kNamed);
  }
  std::vector<std::string> changed;
  for (size_t i = 0; i < std::min({first.subjects.size(), first.stamps.size(), other.stamps.size()}); ++i) {
    if (first.stamps[i] != other.stamps[i]) changed.push_back(first.subjects[i]);
  }
  if (!changed.empty()) {
    return "the files' size or modification time, or the manifest's row, is not the same for the subjects " +
           list_text(changed, kNamed);
  }
  for (const auto& [name, digest] : first.digests) {
    const auto found = other.digests.find(name);
    if (found == other.digests.end() || found->second != digest)
      return "a file behind the stream's " + name + " is not the same";
  }
  const bool same_sizes = first.schedule.samples == other.schedule.samples && first.slot_bytes == other.slot_bytes;
  return same_sizes ? "" : "its epoch or batch has another size";
}

}  // namespace

std::optional<Error> disagreement(const Contents& first, const Contents& other) {
  if (other.release != first.release) {
    return Error(
        ErrorCode::kUnavailable,
        fmt::format("it is release {}, but this loader opened on {}, and computed values may differ between "
                    "releases; run one release on all, then open a new loader and load this one's state_dict()",
                    other.release, first.release));
  }
  const std::string change = change_of_data(first, other);
  if (change.empty()) return std::nullopt;
  return Error(ErrorCode::kData,
               fmt::format("the data has changed since this loader opened, or differs between replicas: {}; restore it "
                           "(copies must keep modification times, as rsync -a does), or open a new loader",
                           change));
}

}  // namespace patchfeed
