#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/name_list.h"
#include "catalog/path_pattern.h"
#include "catalog/source_spec.h"
#include "formats/volume.h"

namespace patchfeed {

// Whether any path has {id}.
bool is_named_by_id(const std::vector<SourceSpec>& sources);
ArrayName fill_in(const Roots& roots, const std::string& pattern, const std::string& id);

// A subject that has some of its arrays and lacks others.
struct Unpaired {
  std::string id;
  std::string present;  // the first of them
  std::vector<std::string> missing;

  [[nodiscard]] std::string message() const;
};

// The values of {id} in the sources' paths, in byte order. Throws kData if a pattern matches nothing, or lacks an id
// that another has and that is not `excluded`, or if no pattern has an excluded one. Where no path has {id} there is
// one subject, named after its first image's file. With `unpaired`, such subjects are listed there and kept.
NameList discover_ids(Storage& storage, const std::vector<SourceSpec>& sources, Heartbeat heartbeat,
                      const std::vector<std::string>& excluded = {}, std::vector<Unpaired>* unpaired = nullptr);
// The same, for tools that hold much more for each subject anyway.
std::vector<std::string> discover_subjects(Storage& storage, const std::vector<SourceSpec>& sources,
                                           Heartbeat heartbeat, const std::vector<std::string>& excluded = {},
                                           std::vector<Unpaired>* unpaired = nullptr);

// Those of `ids` that no path has an array for. It lists no folder.
std::vector<std::string> unmatched_ids(Storage& storage, const std::vector<SourceSpec>& sources,
                                       std::vector<std::string> ids, Heartbeat heartbeat);

}  // namespace patchfeed
