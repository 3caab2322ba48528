#include "core/error.h"
#include "core/random.h"
#include "sampling/centers.h"

namespace patchfeed {
namespace {

Lattice every_stride(const Coords& shape, const Coords& stride) {
  Lattice lattice{Coords::filled(shape.rank(), 0), shape, stride};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    lattice.stride[axis] = std::min(stride[axis], shape[axis]);  // the same points, and no overflow
    lattice.count[axis] = ceil_div(shape[axis], stride[axis]);
  }
  return lattice;
}

class DenseSampler final : public CenterSampler {
 public:
  explicit DenseSampler(const SamplerContext& context)
      : CenterSampler(Centers(context, [&](const Coords& shape) { return every_stride(shape, context.spec.stride); })),
        spec_(context.spec),
        seed_(context.seed) {
    int64_t total = 0;
    for (int64_t subject = 0; subject < centers().subjects(); ++subject) {
      ends_.push_back(total += centers().count(subject));
      if (total > kMaxCount) fail(ErrorCode::kSpec, "sampler: an epoch has over 2^60 samples; set sampler.stride");
    }
  }

  [[nodiscard]] int64_t size() const override { return ends_.back(); }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const int64_t rank =
        spec_.shuffle ? Permutation(size(), draw(seed_, DrawStream::kDenseOrder, epoch, 0))(index) : index;
    const int64_t subject = std::ranges::upper_bound(ends_, rank) - ends_.begin();
    return {subject, centers().at(subject, rank - (subject == 0 ? 0 : ends_[subject - 1]), reader)};
  }

  [[nodiscard]] Digest settings_digest() const override {
    return Digest().add("dense").add(shape_text(spec_.stride)).add(spec_.shuffle ? 1 : 0).add(spec_.mask ? 1 : 0);
  }

 private:
  SamplerSpec spec_;
  uint64_t seed_;
  std::vector<int64_t> ends_;  // centres in each subject and those before it
};

}  // namespace

std::unique_ptr<Sampler> make_dense_sampler(const SamplerContext& context) {
  return std::make_unique<DenseSampler>(context);
}

}  // namespace patchfeed
