#pragma once

#include "base/reporter.h"
#include "catalog/subject.h"
#include "catalog/subjects_digest.h"
#include "catalog/table.h"

namespace patchfeed {

// A catalog as it lies on disk: all that a stream needs to know of subjects that are not open. Thread-safe.
//
// The file has the looks that listing made, a record for each subject, the ids, the looks that opening each subject
// made, a SourceSummary for each source, the warnings, and the Summary. A record is a Record, then the shape and the
// densities on each spatial axis, the sampled box if the sampler keeps within a source, each companion's shape, and the
// manifest's numbers, all in 8-byte words.
class CatalogTable {
 public:
  struct Record {
    ByteRange id;
    ByteRange keys;  // see PathKeys
    ByteRange looks;
    uint64_t stamp = 0;
    uint64_t layout = 0;       // see layout_of
    uint64_t first_chunk = 0;  // its first number in the stream's SeenFiles
    uint64_t mount = 0;        // 0 if it is local
  };
  struct SourceSummary {
    Digest version;            // over all subjects; set unless there are chunk files
    int64_t other_dtype = -1;  // the first subject with an array whose dtype is not that of the very first
    int64_t has_rules = 0;     // some array has nodata or a remap
    int64_t is_label = 0;
    int64_t companion_rank = 0;  // 0 unless it is one
    int64_t is_reference = 0;
    int64_t is_placed = 0;  // see Catalog
    int64_t is_partial = 0;
    int64_t is_recoded = 0;
    double most_density = 0;
    int64_t remote_bytes = 0;  // of its arrays behind URLs, uncompressed
  };
  struct Summary {
    int64_t subjects = 0;
    int64_t spatial_rank = 0;
    int64_t record_bytes = 0;
    int64_t sampled_words = 0;
    ByteRange records;
    ByteRange first_looks;
    ByteRange common_looks;  // those among them that opened the paths with no {id}
    ByteRange subject_looks;
    ByteRange sources;
    std::array<ByteRange, 3> warnings;  // the first of a header, and Variety's
    SubjectsDigest digest;
    int64_t mappable_bytes = 0;
    int64_t unpacked_bytes = 0;
    int64_t working_bytes = 0;
    int64_t bytes_per_subject = 0;  // of memory, while it is open
    uint64_t chunk_files = 0;       // these are found only when they are read, so no look covers them
  };

  // Finds the table and checks it against every file, or else reads every header. Throws kData if the files do not
  // pair up or agree.
  CatalogTable(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter);

  // With the spatial rank and the sources' kinds filled in.
  [[nodiscard]] const CatalogSpec& spec() const { return spec_; }
  [[nodiscard]] const Table& table() const { return *table_; }
  [[nodiscard]] const Summary& summary() const { return summary_; }
  [[nodiscard]] const SourceSummary& source(size_t source) const { return sources_[source]; }

  [[nodiscard]] Record record(int64_t subject) const { return table_->get<Record>(offset_of(subject)); }
  [[nodiscard]] Coords shape(int64_t subject) const { return coords(subject, 0, summary_.spatial_rank); }
  // Stored voxels for each of the stream's.
  [[nodiscard]] double density(int64_t subject, int axis) const;
  [[nodiscard]] bool has_sampled() const { return summary_.sampled_words > 0; }
  [[nodiscard]] Box sampled(int64_t subject) const;
  [[nodiscard]] Coords companion_shape(int64_t subject, size_t source) const;
  [[nodiscard]] std::vector<double> numbers(int64_t subject) const;

  // A hash of what a subject must still be when it is opened again.
  static uint64_t layout_of(const Subject& subject);

 private:
  [[nodiscard]] int64_t offset_of(int64_t subject) const {
    return summary_.records.offset + subject * summary_.record_bytes;
  }
  [[nodiscard]] int64_t offset_of_word(int64_t subject, int64_t word) const {
    return offset_of(subject) + static_cast<int64_t>(sizeof(Record)) + 8 * word;
  }
  [[nodiscard]] Coords coords(int64_t subject, int64_t word, int64_t rank) const;

  CatalogSpec spec_;
  std::shared_ptr<const Table> table_;
  Summary summary_;
  std::vector<SourceSummary> sources_;
};

// Lists the subjects, reads every header, and writes the table.
void write_catalog(Storage& storage, CatalogSpec spec, int threads, Reporter& reporter, TableWriter& writer);

}  // namespace patchfeed
