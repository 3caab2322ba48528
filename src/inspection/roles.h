#pragma once

#include <map>
#include <set>

#include "base/reporter.h"
#include "catalog/selection.h"
#include "inspection/layout.h"
#include "inspection/value_sample.h"

namespace patchfeed {

// A candidate, and what a few of its arrays hold.
struct Examined {
  PathCandidate candidate;
  std::string name;                  // its path from the layout's root
  std::vector<ValueSample> samples;  // of those that open; under {class}, of some of one subject's masks

  [[nodiscard]] const ArrayInfo& info() const { return *samples.front().info; }
  [[nodiscard]] SourceSpec source(std::string source_name, bool is_label) const;
};

struct Roles {
  std::vector<Examined> images;
  std::vector<Examined> labels;  // several only where the layout wants all; at least one if there is no image
};

// Tells images from labels by their names, headers and values. `wanted` is part of the label's path, "none", or empty.
// Notes in the layout what it leaves out. Throws kData if nothing opens, or if several could be the label.
Roles choose_roles(Storage& storage, Layout& layout, const std::string& wanted, Reporter& reporter);

// The subjects that the paths of some sources match.
struct Roster {
  std::vector<Selected> subjects;                      // all of them
  std::map<std::string, std::set<std::string>> lacks;  // by subject, the arrays that it has no file for
  std::set<std::string> ambiguous;                     // those for which a star matches several, which are not listed

  // Evenly spaced among those that have every array.
  [[nodiscard]] std::vector<Selected> some(size_t count) const;
};
Roster find_roster(Storage& storage, const Layout& layout, std::vector<SourceSpec> sources, Reporter& reporter);

}  // namespace patchfeed
