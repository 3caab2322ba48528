#include "sampling/subject_weights.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/random.h"

namespace patchfeed {

SubjectWeights::SubjectWeights(const SamplerContext& context, int64_t subjects, FunctionRef<int64_t(int64_t)> number_of)
    : subjects_(subjects) {
  const SelectionSpec& selection = context.catalog.spec().selection;
  if (selection.weight.empty()) return;
  share_ = context.storage.budget.reserve(8 * subjects_, "sampler.subject_weights");
  sums_.resize(subjects_);
  double sum = 0;
  for (int64_t nth = 0; nth < subjects_; ++nth) {
    sum += context.catalog.numbers(number_of(nth)).back();
    sums_[nth] = sum;
  }
  if (sum > 0) return;
  fail(ErrorCode::kData, "{}: its column {} gives every subject of this stream the weight 0; give some more",
       selection.manifest, selection.weight);
}

// Each round takes evenly spaced points of the weights laid end to end, so that it holds every share to within a
// sample.
Visit SubjectWeights::visit(const SamplerSpec& spec, uint64_t seed, int64_t epoch, int64_t index) const {
  const Visit even = even_visit(spec, seed, subjects_, epoch, index);
  if (sums_.empty()) return even;
  const double shift = unit(draw(seed, DrawStream::kSubjectOrder, epoch, index / subjects_, 1)[0]);
  const double share = (static_cast<double>(even.subject) + shift) / static_cast<double>(subjects_);
  const double point = std::min(share * sums_.back(), std::nextafter(sums_.back(), 0));
  return {std::ranges::upper_bound(sums_, point) - sums_.begin()};
}

}  // namespace patchfeed
