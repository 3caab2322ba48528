#pragma once

#include "catalog/statistics.h"

// Statistics over all subjects of a part, which need not be the one that is streamed.
namespace patchfeed {

// Sources go by name, since their numbers differ between parts.
struct DatasetQuery {
  std::string field;  // for messages
  std::string source;
  std::string mask;  // or empty
  std::optional<std::array<double, 2>> percentiles;
};

// Subjects that are opened only to be measured, with the memory for that.
class MeasuredSubjects {
 public:
  MeasuredSubjects(Storage& storage, const CatalogSpec& spec, int most_threads, Reporter& reporter);

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  [[nodiscard]] int threads() const { return threads_; }

 private:
  Catalog catalog_;
  int threads_ = 1;
  Budget::Share share_;
};

// The number of the source that a field's `normalize` has as its mask; nothing if `name` is empty. Throws kData.
std::optional<size_t> find_mask(const Catalog& catalog, const std::string& name, const std::string& field);

// Throws kData if the catalog lacks a source, or a channel has no voxel to go by.
std::vector<ChannelStatistics> measure_dataset(Storage& storage, const Catalog& catalog, const DatasetQuery& query,
                                               int threads, Reporter& reporter);

}  // namespace patchfeed
