#pragma once

#include <string>
#include <vector>

#include "core/reporter.h"
#include "dataset/source.h"
#include "storage/storage.h"

namespace patchfeed {

struct Subject {
  std::string id;
  Coords shape;                 // spatial; the same in every source
  std::vector<Source> sources;  // in the order of the spec's
};

// The subjects of a stream, numbered in byte order of id. Once prepared it is immutable and thread-safe.
class Catalog {
 public:
  // Reads every header, and throws kData if the files do not pair up or agree.
  Catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter);

  // Unpacks whatever cannot be read in place.
  void prepare(int threads, Reporter& reporter);

  [[nodiscard]] const CatalogSpec& spec() const { return spec_; }
  [[nodiscard]] const std::vector<Subject>& subjects() const { return subjects_; }
  // Of the ids, shapes and dtypes, and never of a path.
  [[nodiscard]] Digest digest() const;
  // The sum over all volumes.
  [[nodiscard]] int64_t mappable_bytes() const;
  // The most that any volume needs.
  [[nodiscard]] int64_t working_bytes() const;

 private:
  void open_subjects(int threads, Reporter& reporter);
  void check_agreement(const Subject& subject) const;

  Storage& storage_;
  CatalogSpec spec_;
  bool named_by_id_ = false;
  Budget::Share share_;
  std::vector<Subject> subjects_;
  std::vector<Volume*> volumes_;  // each once
};

}  // namespace patchfeed
