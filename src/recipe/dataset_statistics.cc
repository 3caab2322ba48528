#include "recipe/dataset_statistics.h"

#include "base/error.h"

namespace patchfeed {

MeasuredSubjects::MeasuredSubjects(Storage& storage, const CatalogSpec& spec, int most_threads, Reporter& reporter)
    : catalog_(storage, spec, {}, most_threads, reporter) {
  const int64_t per_thread = Volume::kPrepareBytes + catalog_.working_bytes();
  threads_ = static_cast<int>(std::clamp<int64_t>(storage.budget.unreserved() / 2 / per_thread, 1, most_threads));
  share_ = storage.budget.reserve(threads_ * per_thread + kHistogramBytes, "measuring");
}

std::optional<size_t> find_mask(const Catalog& catalog, const std::string& name, const std::string& field) {
  if (name.empty()) return std::nullopt;
  const std::vector<SourceSpec>& sources = catalog.spec().sources;
  const auto found = std::ranges::find(sources, name, &SourceSpec::name);
  if (found == sources.end() || found->is_companion) {
    fail(ErrorCode::kData,
         "fields.{}.normalize: measures within the mask '{}', which is no source on the subjects' grid; add it, or "
         "name another in normalize.mask",
         field, name);
  }
  catalog.require_one_channel(found - sources.begin(), "fields." + field + ".normalize.mask");
  return found - sources.begin();
}

std::vector<ChannelStatistics> measure_dataset(Storage& storage, const Catalog& catalog, const DatasetQuery& query,
                                               int threads, Reporter& reporter) {
  const std::vector<SourceSpec>& sources = catalog.spec().sources;
  const size_t source = std::ranges::find(sources, query.source, &SourceSpec::name) - sources.begin();
  if (source == sources.size()) {
    fail(ErrorCode::kData, "fields.{}: the part train has no source '{}' to measure; name it alike in both",
         query.field, query.source);
  }
  const std::optional<size_t> mask = find_mask(catalog, query.mask, query.field);
  if (mask && sources[source].is_companion) {
    fail(ErrorCode::kData, "fields.{}.normalize.mask: no mask fits a companion; remove it", query.field);
  }
  std::vector<ChannelStatistics> numbers =
      measure(storage, catalog, {source, mask, query.percentiles}, "measuring " + query.field, threads, reporter);
  if (std::ranges::count(numbers, 0, &ChannelStatistics::count) > 0) {
    fail(ErrorCode::kData, "fields.{}.normalize: no subject has a voxel to measure; check its mask, and nodata",
         query.field);
  }
  return numbers;
}

}  // namespace patchfeed
