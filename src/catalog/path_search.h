#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/path_pattern.h"
#include "catalog/source_spec.h"

namespace patchfeed {

// What a pattern's keys and stars stand for in one path.
struct PathMatch {
  std::vector<std::pair<std::string_view, std::string>> keys;
  std::vector<std::string> stars;

  [[nodiscard]] const std::string* value(std::string_view key) const;
};

// Finds the arrays that one pattern matches. It lists only the folders in which a key or a star is yet to be filled.
// The storage and the source are borrowed.
class PathSearch {
 public:
  PathSearch(Storage& storage, const SourceSpec& source, const std::string& pattern);
  PathSearch(const PathSearch&) = delete;
  PathSearch& operator=(const PathSearch&) = delete;

  // In no order, and perhaps once for each class. What cannot be looked at counts, so that opening it reports it.
  // Throws kData or kAccess if a folder cannot be listed.
  void for_each(Heartbeat heartbeat, FunctionRef<void(const PathMatch&)> visit) const;
  // Whether this pattern is the more exact of the two, so that `other` does not mean the arrays that both match.
  [[nodiscard]] bool outranks(const PathSearch& other) const;
  // Whether it matches an array that `other` found.
  [[nodiscard]] bool matches(const ArrayName& name, const PathSearch& other) const;
  // Whether it matches this array, or any array of this file where the name has no inner path.
  [[nodiscard]] bool takes(const ArrayName& name) const;

 private:
  using Pieces = std::vector<PatternPiece>;
  struct Walk;

  [[nodiscard]] const Pieces& pieces_like(const PathSearch& other) const;

  Storage& storage_;
  const SourceSpec& source_;
  ArrayName pattern_;
  std::string head_;                // the folder before the first key or star, with its root written out
  std::vector<Pieces> components_;  // of the file's path after that
  Pieces file_;
  Pieces inner_;
  Pieces whole_;
  bool picks_by_inner_;  // a star may match files that hold other arrays, such as the folders of other series
};

// The stars' values in the only array that `pattern`, which has no keys, matches; nothing if there is none. Throws
// kData if there are several.
std::optional<std::vector<std::string>> only_match(Storage& storage, const SourceSpec& source,
                                                   const std::string& pattern, Heartbeat heartbeat);
[[noreturn]] void fail_several_matches(const SourceSpec& source, const std::string& one, const std::string& other);

// False only if it is sure that there is no such array, or under {class} none for any class. It looks into a container
// only for an optional source.
bool may_be_present(Storage& storage, const SourceSpec& source, const ArrayName& name);

}  // namespace patchfeed
