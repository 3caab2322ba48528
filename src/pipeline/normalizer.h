#pragma once

#include <span>
#include <vector>

#include "dataset/statistics.h"
#include "pipeline/job_spec.h"
#include "transform/float_kernels.h"

namespace patchfeed {

// A field's `normalize`, bound to its numbers. Once prepared it is immutable and thread-safe.
class Normalizer {
 public:
  // Reads the statistics' file, if the field has one. Throws kData or kSpec if the numbers do not suit its channels.
  Normalizer(Storage& storage, const Catalog& catalog, const FieldSpec& field);

  // What prepare() takes for each thread, besides Volume::kPrepareBytes.
  [[nodiscard]] int64_t prepare_bytes() const;
  // Measures whatever statistics are not cached.
  void prepare(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter);

  // Whether apply() needs its `spare`, and its `mask`.
  [[nodiscard]] bool selects() const { return by_patch() && (spec_.mask || spec_.kind != "zscore"); }
  [[nodiscard]] std::optional<size_t> patch_mask() const { return by_patch() ? spec_.mask : std::nullopt; }
  // Changes one channel of a patch. Where needed, `mask` has a flag for each value, and `spare` room for them all.
  void apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
             std::span<float> spare) const;

  [[nodiscard]] const Digest& digest() const { return digest_; }

 private:
  [[nodiscard]] bool by_patch() const { return spec_.over == NormalizeSpec::Over::kPatch; }
  [[nodiscard]] StatisticsQuery query() const;
  [[nodiscard]] std::vector<ChannelStatistics> fixed_numbers() const;
  [[nodiscard]] ChannelStatistics of_patch(std::span<const float> values, const std::byte* mask,
                                           std::span<float> spare) const;
  void measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter);

  std::string name_;
  size_t source_;
  NormalizeSpec spec_;
  int64_t channels_;
  Budget::Share share_;
  std::vector<ChannelStatistics> numbers_;  // by channel; for kSubject, by subject first
  Digest digest_;
};

// Over all of the catalog's subjects. Throws kData, naming `field`, if a channel has no voxel to go by.
std::vector<ChannelStatistics> measure_dataset(Storage& storage, const Catalog& catalog, const StatisticsQuery& query,
                                               const std::string& field, int threads, Reporter& reporter);

}  // namespace patchfeed
