#pragma once

#include <vector>

#include "sampling/centers.h"
#include "sampling/locality.h"

namespace patchfeed {

// Whose turn a sample is: each subject's alike, or by the manifest's weights, as docs/order.md defines it.
// Thread-safe.
class SubjectWeights {
 public:
  // Among the subjects that have a centre. Throws kData if their weights are all 0.
  SubjectWeights(const SamplerContext& context, const Centers& centers)
      : SubjectWeights(context, centers.nonempty_count(), [&](int64_t nth) { return centers.nonempty(nth); }) {}
  // Among so many subjects, of which `number_of` gives the nth.
  SubjectWeights(const SamplerContext& context, int64_t subjects, FunctionRef<int64_t(int64_t)> number_of);

  [[nodiscard]] Visit visit(const SamplerSpec& spec, uint64_t seed, int64_t epoch, int64_t index) const;

 private:
  int64_t subjects_;
  Budget::Share share_;
  std::vector<double> sums_;  // of the weights up to and including each subject's; empty where all are alike
};

}  // namespace patchfeed
