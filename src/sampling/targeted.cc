// The samplers `label` and `weighted`: windows around voxels that a TallyIndex draws.
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "catalog/name_list.h"
#include "catalog/tally_index.h"
#include "sampling/centers.h"
#include "sampling/locality.h"
#include "sampling/subject_weights.h"

namespace patchfeed {
namespace {

// Gives the voxels of a subject's sampled box around which a window, once clamped into that, would touch `outside`.
std::function<Box(const Box&)> hole_of(const SamplerSpec& spec) {
  return [touching = centers_touching(spec.outside, spec.window), window = spec.window](const Box& sampled) {
    if (touching.rank() == 0) return touching;
    const Lattice centers = window_centers(sampled, window);
    const Box all{centers.first, centers.count};
    Box hole = intersect(touching, all);
    for (int axis = 0; axis < hole.rank() && !hole.empty(); ++axis) {
      const int64_t end = hole.end(axis) == all.end(axis) ? std::max(sampled.end(axis), all.end(axis)) : hole.end(axis);
      if (hole.start[axis] == all.start[axis]) hole.start[axis] = sampled.start[axis];
      hole.size[axis] = end - hole.start[axis];
    }
    return hole;
  };
}

TallyIndex index_targets(const SamplerContext& context) {
  const SamplerSpec& spec = context.spec;
  context.catalog.require_one_channel(spec.source, "sampler.source");
  TallySpec tally{spec.classes.empty() ? TallySpec::Kind::kNonZero : TallySpec::Kind::kClasses, spec.source, spec.mask};
  if (spec.traits().target == SamplerTraits::Target::kWeights) tally.kind = TallySpec::Kind::kWeights;
  for (const auto& [label, weight] : spec.classes) tally.classes.push_back(label);
  if (spec.outside.rank() > 0)
    std::tie(tally.hole, tally.hole_digest) = std::pair(hole_of(spec), with_outside({}, spec));
  return {context.storage, context.catalog, std::move(tally), context.threads, context.reporter};
}

class TargetedSampler final : public Sampler {
 public:
  explicit TargetedSampler(const SamplerContext& context)
      : spec_(context.spec),
        seed_(context.seed),
        catalog_(context.catalog),
        voxels_(context, Digest().add("voxels"), Lattice::over, hole_of(spec_)),
        turns_(context, voxels_),
        index_(index_targets(context)),
        index_digest_(voxels_.index_digest()) {
    for (const auto& [label, weight] : spec_.classes) weights_.push_back(weight);
    if (weights_.empty()) weights_ = {1};
    for (int64_t subject = 0; subject < catalog_.size(); ++subject) index_digest_.add(index_.digest(subject));
    report_gaps(context);
  }

  [[nodiscard]] int64_t size() const override { return spec_.samples; }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const int64_t subject = voxels_.nonempty(turns_.visit(spec_, seed_, epoch, index).subject);
    const Lattice centers = window_centers(catalog_.sampled(subject), spec_.window);
    const RandomWords words = draw(seed_, DrawStream::kTarget, epoch, index);
    Coords center = centers.first;
    std::shared_ptr<const Subject> opened;
    if (unit(words[0]) < spec_.foreground && present_weight(subject) > 0) {
      opened = catalog_.open(subject);
      center = target(subject, *opened, words, reader);
    } else if (spec_.mask) {
      const int64_t nth = below(draw(seed_, DrawStream::kMaskVoxel, epoch, index)[0], voxels_.count(subject));
      center = voxels_.at(subject, nth, reader);
    } else if (spec_.outside.rank() > 0) {
      const Box hole = centers_touching(spec_.outside, spec_.window);
      center = point_around(centers, hole,
                            below(draw(seed_, DrawStream::kMaskVoxel, epoch, index)[0], count_around(centers, hole)));
    } else {
      const RandomWords starts = draw(seed_, DrawStream::kWindowStart, epoch, index);
      for (int axis = 0; axis < center.rank(); ++axis) center[axis] += below(starts[axis], centers.count[axis]);
    }
    for (int axis = 0; axis < center.rank(); ++axis) {
      center[axis] = std::clamp(center[axis], centers.first[axis], centers.first[axis] + centers.count[axis] - 1);
    }
    return {subject, center, 0, std::move(opened)};
  }

  [[nodiscard]] Digest settings_digest() const override {
    Digest digest = Digest().add(spec_.kind).add(shape_text(spec_.window)).add(spec_.samples).add(spec_.mask ? 1 : 0);
    digest.add(std::bit_cast<int64_t>(spec_.foreground));
    for (const auto& [label, weight] : spec_.classes) {
      digest.add(static_cast<int64_t>(label)).add(std::bit_cast<int64_t>(weight));
    }
    return with_locality(with_outside(digest, spec_), spec_.locality);
  }

  [[nodiscard]] Digest index_digest() const override { return index_digest_; }
  [[nodiscard]] int64_t index_bytes() const override { return voxels_.index_bytes() + index_.file_bytes(); }

 private:
  [[nodiscard]] bool weighs() const { return spec_.traits().target == SamplerTraits::Target::kWeights; }
  [[nodiscard]] double weight(int64_t subject, size_t column) const {
    return index_.total(subject, column) > 0 ? weights_[column] : 0;
  }
  [[nodiscard]] double present_weight(int64_t subject) const {
    double sum = 0;
    for (size_t column = 0; column < weights_.size(); ++column) sum += weight(subject, column);
    return sum;
  }

  // Rounding must not carry a share up to the whole.
  static double share_of(uint64_t word, double total) { return std::min(unit(word) * total, std::nextafter(total, 0)); }

  Coords target(int64_t subject, const Subject& opened, const RandomWords& words, Reader& reader) const {
    const double choice = share_of(words[1], present_weight(subject));
    size_t column = 0;
    for (double sum = weight(subject, 0); sum <= choice;) sum += weight(subject, ++column);
    const double total = index_.total(subject, column);
    return index_.find(
        subject, opened, column,
        weighs() ? share_of(words[2], total) : static_cast<double>(below(words[2], static_cast<int64_t>(total))),
        reader);
  }

  void report_gaps(const SamplerContext& context) const {
    FirstNames bare;
    for (int64_t nth = 0; nth < voxels_.nonempty_count(); ++nth) {
      const int64_t subject = voxels_.nonempty(nth);
      if (present_weight(subject) == 0) bare.add([&] { return catalog_.id(subject); });
    }
    if (bare.count() > 0) {
      context.reporter.warn(fmt::format("sampler.source has no {} in these subjects, which are drawn uniformly: {}",
                                        weighs() ? "weight" : "foreground", bare.text()));
    }
    std::vector<std::string> absent;
    for (size_t column = 0; column < spec_.classes.size(); ++column) {
      const Label label = spec_.classes[column].first;
      int64_t subject = 0;
      while (subject < catalog_.size() && index_.total(subject, column) == 0) ++subject;
      if (subject < catalog_.size()) continue;
      absent.push_back(label < 0 ? std::to_string(static_cast<int64_t>(label))
                                 : std::to_string(static_cast<uint64_t>(label)));
    }
    if (!absent.empty()) context.reporter.warn("sampler.classes: no subject has a voxel of " + list_text(absent));
  }

  SamplerSpec spec_;
  uint64_t seed_;
  const Catalog& catalog_;
  Centers voxels_;  // every voxel of the region, or of the mask
  SubjectWeights turns_;
  TallyIndex index_;
  Digest index_digest_;
  std::vector<double> weights_;  // of the index's columns
};

}  // namespace

std::unique_ptr<Sampler> make_targeted_sampler(const SamplerContext& context) {
  return std::make_unique<TargetedSampler>(context);
}

}  // namespace patchfeed
