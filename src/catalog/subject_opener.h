#pragma once

#include <map>

#include "catalog/catalog.h"
#include "catalog/problem.h"
#include "catalog/selection.h"

namespace patchfeed {

// Reads subjects' headers, and holds every check that they allow: a stream stops at the first error that a sink gets,
// and `patchfeed check` goes on. Its arguments are borrowed. open() is thread-safe.
class SubjectOpener {
 public:
  // Opens the paths that have no {id}, which serve every subject.
  SubjectOpener(Storage& storage, const CatalogSpec& spec, ProblemSink sink);

  // Gives `subject`, which has its id, those of its arrays that open, but for the `missing` ones, which have been
  // reported. True if that is all of them, and they have one shape.
  bool open(Subject& subject, ProblemSink sink, const std::vector<std::string>& missing = {}) const;
  // Gives a subject that opened its geometry. False if it has none, or differs from `model` in axes or channels.
  bool settle(Subject& subject, const Subject& model, ProblemSink sink) const;

 private:
  bool open_source(const SourceSpec& spec, Subject& subject, ProblemSink sink,
                   const std::vector<std::string>& missing) const;
  [[nodiscard]] bool check_grid(const Subject& subject, ProblemSink sink) const;
  void settle_geometry(Subject& subject) const;

  Storage& storage_;
  const CatalogSpec& spec_;
  std::map<const std::string*, std::shared_ptr<Volume>> common_;  // null if it did not open
  uint64_t common_stamp_ = 0;
};

// Makes a label of each source that states no kind and whose file says so, in the first of the subjects in which it
// opens. It comes before a SubjectOpener, which refuses a later file that says so alone. Throws kSpec if a source's
// keys do not suit the outcome.
void settle_sources(Storage& storage, CatalogSpec& spec, const std::vector<Selected>& subjects);

// The budget's share for holding these subjects open. Throws kResources, or kSpec if no path tells them apart.
Budget::Share reserve_subjects(Budget& budget, const CatalogSpec& spec, const std::vector<Selected>& subjects);

// Fills in the spatial rank from a subject that opened. Throws kSpec if a key has another number of axes.
void settle_rank(CatalogSpec& spec, const Subject& model);

}  // namespace patchfeed
