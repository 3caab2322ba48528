#pragma once

#include <string>
#include <vector>

#include "dataset/discovery.h"
#include "dataset/problem.h"
#include "dataset/source_spec.h"
#include "storage/storage.h"

namespace patchfeed {

struct Selected {
  std::string id;
  std::vector<double> numbers;  // from the manifest, one for each of SelectionSpec::columns
  std::string group;
};

// The stream's subjects in byte order of id, of which there is at least one. Throws kData.
// `sink` gets warnings; `unpaired` is as for discover_subjects.
std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired = nullptr);

}  // namespace patchfeed
