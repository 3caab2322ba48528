#pragma once

#include <set>
#include <string>

#include "catalog/key_finder.h"
#include "catalog/selection.h"

// Subjects as the entries of a NameList, and reading them from a manifest.
namespace patchfeed {

struct SubjectRow {
  Selected subject;      // under SelectionSpec::shares, its last number is the place of its share among them
  std::string place;     // where the deal is pinned, its fold or part; empty if the cell is blank
  uint32_t ordinal = 0;  // among the manifest's rows
};

void add_row(NameList& rows, const SubjectRow& row);
// Also for an entry whose payload is only PathKeys.
SubjectRow row_at(const NameList& rows, int64_t number);

// Throws kData, naming `where`, unless it can be part of a path.
void check_id(const std::string& id, const std::string& where);

struct ManifestRows {
  NameList rows;             // sorted
  bool fills_paths = false;  // its columns are the further keys of the paths
  bool only_pins = false;    // it says no more than the deal
};
// Those that `where` keeps. Removes the ids of all its rows from `unmatched`, and offers them all to `finder`.
ManifestRows read_manifest(Storage& storage, const CatalogSpec& catalog, std::set<std::string>& unmatched,
                           KeyFinder& finder, Heartbeat heartbeat, ProblemSink sink);

}  // namespace patchfeed
