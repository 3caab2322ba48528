#pragma once

#include <span>
#include <vector>

#include "catalog/statistics.h"
#include "kernels/float_kernels.h"
#include "recipe/job_spec.h"

namespace patchfeed {

// A field's `normalize`, bound to its numbers. Once measured it is immutable and thread-safe.
class Normalizer {
 public:
  // Reads the statistics' file, if the field has one. Throws kData or kSpec if the numbers do not suit its channels.
  Normalizer(Storage& storage, const Catalog& catalog, const JobSpec& job, const FieldSpec& field);

  // What measuring takes for each thread, besides Volume::kPrepareBytes.
  [[nodiscard]] int64_t prepare_bytes() const;
  // These measure whatever is not cached. The first does nothing unless the statistics are each subject's own.
  void measure_subjects(Storage& storage, const Catalog& catalog, int threads, Reporter& reporter);
  [[nodiscard]] bool needs_dataset() const { return spec_.over == NormalizeSpec::Over::kDataset; }
  void measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter);

  // Whether apply() needs its `spare`, and its `mask`.
  [[nodiscard]] bool selects() const { return by_patch() && (mask_ || spec_.kind != "zscore"); }
  [[nodiscard]] std::optional<size_t> patch_mask() const { return by_patch() ? mask_ : std::nullopt; }
  // Changes one channel of a patch. Where needed, `mask` has a flag for each value, and `spare` room for them all.
  void apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
             std::span<float> spare) const;

  // Of its keys, and of the numbers that the spec or a file gives.
  [[nodiscard]] const Digest& digest() const { return digest_; }
  void add_numbers(Digest& digest) const;

 private:
  void follow_file(Storage& storage);
  [[nodiscard]] bool by_patch() const { return spec_.over == NormalizeSpec::Over::kPatch; }
  [[nodiscard]] StatisticsQuery query() const;
  [[nodiscard]] std::vector<ChannelStatistics> fixed_numbers() const;
  [[nodiscard]] ChannelStatistics of_patch(std::span<const float> values, const std::byte* mask,
                                           std::span<float> spare) const;

  std::string name_;
  size_t source_;
  std::string source_name_;
  NormalizeSpec spec_;
  std::optional<size_t> mask_;  // among the stream's own sources
  int64_t channels_;
  std::vector<ChannelStatistics> numbers_;  // by channel
  std::optional<SubjectStatistics> by_subject_;
  Digest digest_;
};

}  // namespace patchfeed
