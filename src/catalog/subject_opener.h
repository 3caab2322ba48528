#pragma once

#include <map>

#include "catalog/path_pattern.h"
#include "catalog/problem.h"
#include "catalog/selection.h"
#include "catalog/subject.h"

namespace patchfeed {

// Reads subjects' headers, and holds every check that they allow: a stream stops at the first error that a sink gets,
// and `patchfeed check` goes on. Its arguments are borrowed. open() is thread-safe.
class SubjectOpener {
 public:
  // Stamping takes a look at some of a Zarr array's chunks.
  enum class Stamps { kNo, kYes };

  // Opens the paths that have no {id}, which serve every subject.
  SubjectOpener(Storage& storage, const CatalogSpec& spec, ProblemSink sink, Stamps stamps = Stamps::kYes);

  // Gives `subject`, which has its id, those of its arrays that open, but for the `missing` ones, which have been
  // reported. True if that is all of them, and each has a place on the reference.
  bool open(Subject& subject, ProblemSink sink, const std::vector<std::string>& missing = {}) const;
  // Gives a subject that opened its geometry. False if it has none, or differs from `model` in axes or channels.
  bool settle(Subject& subject, const Subject& model, ProblemSink sink) const;

  [[nodiscard]] std::vector<Volume*> common_volumes() const;
  // Each once. Those that serve every subject are left out unless `with_common`.
  [[nodiscard]] std::vector<Volume*> volumes_of(const Subject& subject, bool with_common) const;
  // The memory that it takes beyond bytes_per_subject, which goes by the spec alone.
  [[nodiscard]] int64_t further_bytes(const Subject& subject) const;

 private:
  struct Pyramid {
    std::shared_ptr<Volume> volume;  // null if it did not open
    std::vector<std::shared_ptr<Volume>> levels;
  };

  Pyramid open_path(const SourceSpec& spec, const std::string& path, const Located& located, const std::string& id,
                    ProblemSink sink) const;
  // In both, `reference` is null for the reference's own source, and where that did not open. This one puts polygons
  // and the like on its grid.
  bool draw(const SourceSpec& spec, const SourceArray* reference, std::shared_ptr<Volume>& volume,
            const std::string& id, ProblemSink sink) const;
  bool open_source(size_t number, const SourceArray* reference, Subject& subject, ProblemSink sink,
                   const std::vector<std::string>& missing) const;
  [[nodiscard]] bool place(Subject& subject, ProblemSink sink) const;
  void settle_geometry(Subject& subject) const;

  Storage& storage_;
  const CatalogSpec& spec_;
  Stamps stamps_;
  std::map<const std::string*, Pyramid> common_;
  uint64_t common_stamp_ = 0;
};

// Faults are reported when the subjects open. So many in a row mean that there is no more to learn.
inline constexpr int64_t kMostTriesForKind = 16;

// Makes a label of each source that states no kind and whose file says so, in the first of the subjects in which it
// opens, and marks the reference. It comes before a SubjectOpener, which refuses a later file that says so alone.
// Throws kSpec if a source's keys do not suit the outcome.
void settle_sources(Storage& storage, CatalogSpec& spec, const std::vector<Selected>& subjects);

// The memory that an open subject takes, if its id is like this one.
int64_t bytes_per_subject(const CatalogSpec& spec, std::string_view id);
// Throws kSpec if no path tells so many subjects apart.
void require_id_in_paths(const CatalogSpec& spec, int64_t subjects);
// The budget's share for holding these subjects open. Throws kResources, or kSpec if no path tells them apart.
Budget::Share reserve_subjects(Budget& budget, const CatalogSpec& spec, const std::vector<Selected>& subjects);

// Fills in the spatial rank from a subject that opened. Throws kSpec if a key has another number of axes.
void settle_rank(CatalogSpec& spec, const Subject& model);

}  // namespace patchfeed
