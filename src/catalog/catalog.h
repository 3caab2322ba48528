#pragma once

#include <string>
#include <vector>

#include "base/reporter.h"
#include "cache/storage.h"
#include "catalog/subject.h"
#include "catalog/subjects_digest.h"

namespace patchfeed {

class CatalogTable;
class OpenSubjects;

// What decides how many subjects a catalog holds open.
struct CatalogUse {
  int64_t rows = 0;        // that are computed at a time; 0 if its subjects are only gone through in turn
  int64_t neighbours = 1;  // streams like this one that will share the budget
};

// The subjects of a stream, numbered in byte order of id. What is known of them lies in a table on disk that streams
// share, and each is opened when it is needed. Thread-safe.
class Catalog {
 public:
  // Reads every header, unless none of the files has changed since that was last done. Throws kData if the files do
  // not pair up or agree.
  Catalog(Storage& storage, CatalogSpec spec, const CatalogUse& use, int threads, Reporter& reporter);

  // With the spatial rank and the sources' kinds filled in.
  [[nodiscard]] const CatalogSpec& spec() const;
  [[nodiscard]] int64_t size() const;

  // The pointer must not outlive the catalog. It may throw NotFetched, and kData if a file has changed.
  [[nodiscard]] std::shared_ptr<const Subject> open(int64_t subject) const;
  // It is always open.
  [[nodiscard]] const Subject& first() const { return *first_; }
  // How many subjects callers may hold beyond CatalogUse::rows.
  [[nodiscard]] int64_t most_held() const { return most_held_; }
  // Opens each subject in turn, and visits each volume once.
  void for_each_volume(FunctionRef<void(const Volume&)> visit) const;

  // These open no subject.
  [[nodiscard]] std::string id(int64_t subject) const;
  [[nodiscard]] std::optional<int64_t> find(const std::string& id) const;
  [[nodiscard]] uint64_t stamp(int64_t subject) const;
  [[nodiscard]] std::vector<double> numbers(int64_t subject) const;
  [[nodiscard]] Coords shape(int64_t subject) const;
  // Stored voxels for each of the stream's.
  [[nodiscard]] double density(int64_t subject, int axis) const;
  [[nodiscard]] Box region(int64_t subject) const;
  // The part of it to which windows keep.
  [[nodiscard]] Box sampled(int64_t subject) const;
  // What counts of a source: the subject's region, or all of a companion.
  [[nodiscard]] Box region(int64_t subject, size_t source) const;
  [[nodiscard]] Box region(const Subject& subject, size_t source) const { return region_of(spec(), subject, source); }
  // The array whose geometry stands for the subject's.
  [[nodiscard]] const SourceArray& reference(const Subject& subject) const;

  // Throws kData naming the spec's `key`, which refers to the source.
  void require_one_channel(size_t source, std::string_view key) const;
  // The first subject that has an array of the source whose dtype is not that of the very first.
  [[nodiscard]] std::optional<int64_t> first_of_another_dtype(size_t source) const;
  // Whether any array of the source has nodata or a remap.
  [[nodiscard]] bool has_rules(size_t source) const;
  // Whether the values of any have another dtype than its file declares.
  [[nodiscard]] bool is_recoded(size_t source) const;
  // Whether any has a map(); whether any is_partial(); and the most stored voxels that a step of one of the stream's
  // voxels on every axis passes on any axis.
  [[nodiscard]] bool is_placed(size_t source) const;
  [[nodiscard]] bool is_partial(size_t source) const;
  [[nodiscard]] double most_density(size_t source) const;
  // Of the ids, shapes and dtypes, and never of a path.
  [[nodiscard]] Digest digest() const { return subjects_digest().now; }
  [[nodiscard]] const SubjectsDigest& subjects_digest() const;
  // Of the sources' version_of in every subject. Where there is a Zarr array, that takes a look at all its files.
  [[nodiscard]] Digest version(std::span<const size_t> sources, int threads, Heartbeat heartbeat) const;
  // Warns how much `task` will fetch, if it reads the whole of sources that lie behind URLs.
  void announce_pass(std::string_view task, std::span<const size_t> sources, Reporter& reporter) const;
  // Sums over all volumes.
  [[nodiscard]] int64_t unpacked_bytes() const;
  [[nodiscard]] int64_t mappable_bytes() const;
  // The most that any volume needs.
  [[nodiscard]] int64_t working_bytes() const;

 private:
  std::shared_ptr<const CatalogTable> table_;
  std::shared_ptr<OpenSubjects> open_;
  std::shared_ptr<const Subject> first_;
  int64_t most_held_ = kMaxCount;
};

}  // namespace patchfeed
