#include "base/random.h"
#include "sampling/centers.h"
#include "sampling/locality.h"
#include "sampling/subject_weights.h"

namespace patchfeed {
namespace {

Lattice centers_in(const Box& region, const SamplerSpec& spec) {
  const Lattice all = window_centers(region, spec);
  // Beyond the region a mask counts as zero.
  return spec.mask && spec.overhang.rank() > 0 ? Lattice::over(intersect({all.first, all.count}, region)) : all;
}

class UniformSampler final : public CenterSampler {
 public:
  explicit UniformSampler(const SamplerContext& context)
      : CenterSampler(Centers(
            context, with_overhang(Digest().add("window").add(shape_text(context.spec.window)), context.spec),
            [spec = context.spec](const Box& region) { return centers_in(region, spec); },
            [hole = centers_touching(context.spec.outside, context.spec.window)](const Box&) { return hole; })),
        spec_(context.spec),
        seed_(context.seed),
        turns_(context, centers()) {}

  [[nodiscard]] int64_t size() const override { return spec_.samples; }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const Visit visit = turns_.visit(spec_, seed_, epoch, index);
    const int64_t subject = centers().nonempty(visit.subject);
    if (centers().masked() || spec_.outside.rank() > 0) {
      const int64_t nth = below(draw(seed_, DrawStream::kMaskVoxel, epoch, index)[0], centers().count(subject));
      return {subject, centers().at(subject, nth, reader)};
    }
    Lattice lattice = centers().lattice(subject);
    if (spec_.locality && spec_.locality->block.rank() > 0) {
      // Evenly spaced points of the tour, which give each block a share in proportion to its size.
      const auto nth = static_cast<int64_t>(static_cast<__int128_t>(visit.nth) * lattice.size() / visit.count);
      lattice = find_in_blocks(lattice, spec_.locality->block, seed_, epoch, subject, nth).block;
    }
    const RandomWords words = draw(seed_, DrawStream::kWindowStart, epoch, index);
    Sample sample{subject, lattice.first};
    for (int axis = 0; axis < lattice.first.rank(); ++axis)
      sample.center[axis] += below(words[axis], lattice.count[axis]);
    return sample;
  }

  [[nodiscard]] Digest settings_digest() const override {
    const Digest digest =
        Digest().add("uniform").add(shape_text(spec_.window)).add(spec_.samples).add(spec_.mask ? 1 : 0);
    return with_locality(with_overhang(with_outside(digest, spec_), spec_), spec_.locality);
  }

 private:
  SamplerSpec spec_;
  uint64_t seed_;
  SubjectWeights turns_;
};

}  // namespace

std::unique_ptr<Sampler> make_uniform_sampler(const SamplerContext& context) {
  return std::make_unique<UniformSampler>(context);
}

}  // namespace patchfeed
