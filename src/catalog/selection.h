#pragma once

#include <string>
#include <vector>

#include "cache/storage.h"
#include "catalog/discovery.h"
#include "catalog/problem.h"
#include "catalog/source_spec.h"

namespace patchfeed {

struct Selected {
  std::string id;               // its name, which has the further keys of its paths too
  std::vector<double> numbers;  // from the manifest; see SelectionSpec::number_count()
  std::string group;            // as the manifest spells it; without SelectionSpec::group, the value of {id}
  std::string keys;             // see PathKeys
};

// Selected subjects at a few tens of bytes each.
class Selection {
 public:
  // `weights` is for each subject of each of SelectionSpec::shares.
  Selection(NameList rows, std::string models, std::vector<double> weights)
      : rows_(std::move(rows)), models_(std::move(models)), weights_(std::move(weights)) {}

  [[nodiscard]] int64_t size() const { return rows_.size(); }
  [[nodiscard]] std::string_view id(int64_t subject) const { return rows_.name(subject); }
  [[nodiscard]] Selected at(int64_t subject) const;
  // Fewer if there are not so many.
  [[nodiscard]] std::vector<Selected> first(int64_t count) const;

 private:
  NameList rows_;
  std::string models_;
  std::vector<double> weights_;
};

// The stream's subjects in byte order of id, of which there is at least one. Throws kData.
// `sink` gets warnings; `unpaired` is as in DiscoveryOptions.
Selection list_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat, ProblemSink sink,
                        std::vector<Unpaired>* unpaired = nullptr);
// The same, for tools that hold much more for each subject anyway.
std::vector<Selected> select_subjects(Storage& storage, const CatalogSpec& catalog, Heartbeat heartbeat,
                                      ProblemSink sink, std::vector<Unpaired>* unpaired = nullptr);

// Throws kData if a subject of the part named `part`, or one of its group, is among `training`'s too.
void require_unseen(Storage& storage, const CatalogSpec& held_out, const std::string& part, const CatalogSpec& training,
                    Heartbeat heartbeat);

}  // namespace patchfeed
