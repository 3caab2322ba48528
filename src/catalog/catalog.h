#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "cache/storage.h"
#include "catalog/source.h"

namespace patchfeed {

struct Subject {
  std::string id;
  Coords shape;                 // spatial, in the stream's voxels; the same in every source but companions
  std::vector<Source> sources;  // in the order of the spec's
  Box region;                   // all else counts as outside; the whole shape if the spec has none
  GridMap grid;                 // onto the reference array
  std::vector<double> numbers;  // one for each of SelectionSpec::columns
  uint64_t stamp = 0;           // of its files; see StampRecorder
};

// The subjects of a stream, numbered in byte order of id. Once prepared it is immutable and thread-safe.
class Catalog {
 public:
  // Reads every header, and throws kData if the files do not pair up or agree.
  Catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter);

  // Unpacks whatever cannot be read in place.
  void prepare(int threads, Reporter& reporter);

  // With the spatial rank and the sources' kinds filled in.
  [[nodiscard]] const CatalogSpec& spec() const { return spec_; }
  [[nodiscard]] const std::vector<Subject>& subjects() const { return subjects_; }
  // The first array of reference_source, whose geometry stands for the subject's.
  [[nodiscard]] const SourceArray& reference(const Subject& subject) const;
  // What counts of a source: the subject's region, or all of a companion.
  [[nodiscard]] Box region(const Subject& subject, size_t source) const;
  // Throws kData naming the spec's `key`, which refers to the source.
  void require_one_channel(size_t source, std::string_view key) const;
  // Of the ids, shapes and dtypes, and never of a path.
  [[nodiscard]] Digest digest() const;
  // The sum over all volumes.
  [[nodiscard]] int64_t mappable_bytes() const;
  // The most that any volume needs.
  [[nodiscard]] int64_t working_bytes() const;

 private:
  Storage& storage_;
  CatalogSpec spec_;
  Budget::Share share_;
  std::vector<Subject> subjects_;
  std::vector<Volume*> volumes_;  // each once
};

}  // namespace patchfeed
