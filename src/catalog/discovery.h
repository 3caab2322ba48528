#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/name_list.h"
#include "catalog/path_pattern.h"
#include "catalog/source_spec.h"
#include "formats/volume.h"

// Finding the subjects that the sources' paths match.
namespace patchfeed {

// Whether any path has {id}, or another key that tells subjects apart.
bool is_named_by_id(const std::vector<SourceSpec>& sources);
// The keys besides {id} and {class}, in the order of the sources and their paths.
std::vector<std::string> further_keys(const std::vector<SourceSpec>& sources);
// Whether a subject's {id} is too little to name its files.
bool needs_listing(const std::vector<SourceSpec>& sources);

// A subject that has some of its arrays and lacks others.
struct Unpaired {
  std::string id;
  std::string present;  // the first of them
  std::vector<std::string> missing;

  [[nodiscard]] std::string message() const;
};

struct Discovered {
  // In byte order. A name is the value of {id}, and then that of each further key after a '_'. Its payload is the
  // subject's PathKeys.
  NameList subjects;
  std::string models;  // more of those, for the subjects that lack an optional source
};

struct DiscoveryOptions {
  std::vector<std::string> excluded;  // names, or values of {id}
  // If set, it gets a subject's name and the value of its {id}, and only those that it accepts count.
  std::function<bool(std::string_view, std::string_view)> wants;
  std::vector<Unpaired>* unpaired = nullptr;   // if set, such subjects are listed there and kept
  std::set<std::string>* ambiguous = nullptr;  // likewise for those in which a star matches several arrays
};

// Throws kData if a pattern matches nothing, or several arrays for one subject, or lacks a subject that another has, or
// if no pattern has an excluded one. Where no path has {id} there is one subject, named after its first image's file.
Discovered discover(Storage& storage, const std::vector<SourceSpec>& sources, Heartbeat heartbeat,
                    const DiscoveryOptions& options = {});

// The value of {id} for the subject with this name and these PathKeys.
inline std::string_view id_value(std::string_view name, std::string_view keys) {
  return value_of_key(keys, kIdKey).value_or(name);
}

// Those of `ids` that no path has an array for. It lists folders only if the paths need that.
std::vector<std::string> unmatched_ids(Storage& storage, const std::vector<SourceSpec>& sources,
                                       std::vector<std::string> ids, Heartbeat heartbeat);

}  // namespace patchfeed
