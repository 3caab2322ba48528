#pragma once

#include "catalog/catalog.h"
#include "catalog/pass_progress.h"
#include "catalog/table.h"

namespace patchfeed {

// Takes the next bytes of what is being built.
using Append = FunctionRef<void(std::span<const std::byte>)>;

// An entry for each subject of a catalog, such as an index or its statistics, in one table. When the subjects change,
// the entries of those that did not are copied from earlier tables. Thread-safe.
class SubjectTable {
 public:
  struct Recipe {
    std::string kind;             // the file's extension
    std::string task;             // for progress
    Digest settings;              // all that an entry depends on, its format included, but for the sources
    std::vector<size_t> sources;  // those that it reads
    int64_t tail_bytes = 0;       // each entry ends in so many bytes that every sample may need
    std::function<void(const Subject&, Append, Advance)> build;  // is called from several threads
  };

  SubjectTable(Storage& storage, const Catalog& catalog, const Recipe& recipe, int threads, Reporter& reporter);

  [[nodiscard]] const Table& table() const { return *table_; }
  [[nodiscard]] ByteRange entry(int64_t subject) const;
  // A value at `offset` within the subject's tail.
  template <typename T>
  [[nodiscard]] T tail(int64_t subject, int64_t offset = 0) const {
    return table_->get<T>(offset_of_tail(subject) + offset);
  }

 private:
  [[nodiscard]] int64_t offset_of_tail(int64_t subject) const;

  std::shared_ptr<const Table> table_;
  int64_t record_bytes_;
};

}  // namespace patchfeed
