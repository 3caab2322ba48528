#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/discovery.h"
#include "catalog/problem.h"
#include "catalog/source_spec.h"

namespace patchfeed {

struct Selected {
  std::string id;
  std::vector<double> numbers;  // from the manifest, one for each of SelectionSpec::columns
  std::string group;            // as the manifest spells it; without SelectionSpec::group, the id
};

// The stream's subjects in byte order of id, of which there is at least one. Throws kData.
// `sink` gets warnings; `unpaired` is as for discover_subjects.
std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired = nullptr);

// Throws kData if a subject of the part named `part`, or one of its group, is among `training`'s too.
void require_unseen(Storage& storage, const CatalogSpec& held_out, const std::string& part, const CatalogSpec& training,
                    Heartbeat heartbeat);

}  // namespace patchfeed
