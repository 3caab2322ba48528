#pragma once

#include <memory>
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
  [[nodiscard]] bool needs_dataset() const;
  void measure_dataset(Storage& storage, const Catalog& dataset, int threads, Reporter& reporter);

  // Whether apply() needs its `spare`, and its `mask`.
  [[nodiscard]] bool selects() const;
  [[nodiscard]] std::optional<size_t> patch_mask() const;
  // Changes one channel of a patch. Where needed, `mask` has a flag for each value, and `spare` room for them all.
  void apply(int64_t subject, int64_t channel, std::span<float> values, const std::byte* mask,
             std::span<float> spare) const;

  // Of its keys, and of the numbers that the spec or a file gives.
  [[nodiscard]] const Digest& digest() const { return digest_; }
  void add_numbers(Digest& digest) const;

 private:
  class Recipe;

  // One for all channels, or one for each.
  std::vector<std::shared_ptr<Recipe>> recipes_;
  Digest digest_;
};

}  // namespace patchfeed
