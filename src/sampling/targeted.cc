// The samplers `label` and `weighted`: windows around voxels that their Targets draw.
#include <bit>

#include "base/error.h"
#include "base/random.h"
#include "catalog/name_list.h"
#include "sampling/centers.h"
#include "sampling/locality.h"
#include "sampling/subject_weights.h"
#include "sampling/targets.h"

namespace patchfeed {
namespace {

class TargetedSampler final : public Sampler {
 public:
  explicit TargetedSampler(const SamplerContext& context)
      : spec_(context.spec),
        seed_(context.seed),
        catalog_(context.catalog),
        voxels_(context, Digest().add("voxels"), Lattice::over, hole_of(spec_)),
        turns_(context, voxels_),
        foreground_(make_foreground(context)),
        background_(make_background(context)),
        index_digest_(voxels_.index_digest()) {
    for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
      index_digest_.add(foreground_->digest(subject));
      if (background_) index_digest_.add(background_->digest(subject));
    }
    if (spec_.min_share > 0) find_full_subjects(context);
    report_gaps(context);
  }

  [[nodiscard]] int64_t size() const override { return spec_.samples; }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const RandomWords words = draw(seed_, DrawStream::kTarget, epoch, index);
    const std::optional<ForegroundRows>& rows = spec_.foreground_rows;
    const bool on_foreground = rows ? index % rows->of >= rows->of - rows->last : unit(words[0]) < spec_.foreground;
    Sample sample{on_foreground && full_turns_ ? full_[full_turns_->visit(spec_, seed_, epoch, index).subject]
                                               : voxels_.nonempty(turns_.visit(spec_, seed_, epoch, index).subject)};
    const Lattice centers = window_centers(catalog_.sampled(sample.subject), spec_);
    if (const Targets* targets = targets_for(sample.subject, on_foreground)) {
      sample.opened = catalog_.open(sample.subject);
      sample.center = targets->draw(sample.subject, *sample.opened, words, reader);
    } else {
      sample.center = anywhere(sample.subject, centers, epoch, index, reader);
    }
    for (int axis = 0; axis < centers.first.rank(); ++axis) {
      int64_t& center = sample.center[axis];
      if (spec_.clamp != Clamp::kNone) center = std::max(center, centers.first[axis]);
      if (spec_.clamp == Clamp::kBoth) center = std::min(center, centers.first[axis] + centers.count[axis] - 1);
    }
    return sample;
  }

  [[nodiscard]] Digest settings_digest() const override {
    Digest digest = Digest().add(spec_.kind).add(shape_text(spec_.window)).add(spec_.samples).add(spec_.mask ? 1 : 0);
    digest.add(std::bit_cast<int64_t>(spec_.foreground));
    for (const auto& [label, weight] : spec_.classes) {
      digest.add(static_cast<int64_t>(label)).add(std::bit_cast<int64_t>(weight));
    }
    for (const auto& [labels, weight] : spec_.class_sets) {
      digest.add("set").add(std::as_bytes(std::span(labels))).add(std::bit_cast<int64_t>(weight));
    }
    if (spec_.foreground_rows) digest.add("rows").add(spec_.foreground_rows->last).add(spec_.foreground_rows->of);
    if (background_) digest.add("background").add(std::as_bytes(std::span(spec_.background)));
    if (spec_.clamp != Clamp::kBoth) digest.add(spec_.clamp == Clamp::kLow ? "clamp low" : "no clamp");
    if (spec_.by_instance) digest.add("by instance");
    if (spec_.min_share > 0) digest.add("min share").add(std::bit_cast<int64_t>(spec_.min_share));
    return with_locality(with_overhang(with_outside(digest, spec_), spec_), spec_.locality);
  }

  [[nodiscard]] Digest index_digest() const override { return index_digest_; }
  [[nodiscard]] int64_t index_bytes() const override {
    return voxels_.index_bytes() + foreground_->index_bytes() + (background_ ? background_->index_bytes() : 0);
  }

 private:
  // Null for a uniform window. With a background, each of the two stands in where the subject lacks the other.
  [[nodiscard]] const Targets* targets_for(int64_t subject, bool on_foreground) const {
    const bool has_background = background_ && background_->has_any(subject);
    const bool wants_foreground = on_foreground || (background_ && !has_background);
    if (wants_foreground && foreground_->has_any(subject)) return foreground_.get();
    return has_background ? background_.get() : nullptr;
  }

  Coords anywhere(int64_t subject, const Lattice& centers, int64_t epoch, int64_t index, Reader& reader) const {
    if (spec_.mask || spec_.outside.rank() > 0) {
      const uint64_t word = draw(seed_, DrawStream::kMaskVoxel, epoch, index)[0];
      if (spec_.mask) return voxels_.at(subject, below(word, voxels_.count(subject)), reader);
      const Box hole = centers_touching(spec_.outside, spec_.window);
      return point_around(centers, hole, below(word, count_around(centers, hole)));
    }
    const RandomWords starts = draw(seed_, DrawStream::kWindowStart, epoch, index);
    Coords center = centers.first;
    for (int axis = 0; axis < center.rank(); ++axis) center[axis] += below(starts[axis], centers.count[axis]);
    return center;
  }

  // A least share is a promise, so such windows come only from the subjects that can keep it.
  void find_full_subjects(const SamplerContext& context) {
    share_ = context.storage.budget.reserve(8 * catalog_.size(), "sampler.min_share");
    full_.reserve(catalog_.size());
    for (int64_t subject = 0; subject < catalog_.size(); ++subject) {
      if (foreground_->has_any(subject)) full_.push_back(subject);
    }
    if (full_.empty()) {
      fail(ErrorCode::kData,
           "sampler.min_share: no window of {} in any subject has {} of foreground; lower it or sampler.size",
           shape_text(spec_.window), spec_.min_share);
    }
    full_turns_.emplace(context, std::ssize(full_), [&](int64_t nth) { return full_[nth]; });
  }

  [[nodiscard]] std::string lack_text() const {
    if (spec_.min_share > 0) return "no window with min_share of foreground in these subjects, which give none such";
    const bool weighs = spec_.traits().target == SamplerTraits::Target::kWeights;
    return fmt::format("no {} in these subjects, which are drawn {}", weighs ? "weight" : "foreground",
                       background_ ? "as background" : "uniformly");
  }

  void report_gaps(const SamplerContext& context) const {
    FirstNames bare;
    for (int64_t nth = 0; nth < voxels_.nonempty_count(); ++nth) {
      const int64_t subject = voxels_.nonempty(nth);
      if (!foreground_->has_any(subject)) bare.add([&] { return catalog_.id(subject); });
    }
    if (bare.count() > 0) context.reporter.warn(fmt::format("sampler.source has {}: {}", lack_text(), bare.text()));
    const std::vector<std::string> absent = foreground_->absent_classes();
    if (!absent.empty()) context.reporter.warn("sampler.classes: no subject has a voxel of " + list_text(absent));
    if (background_ && !background_->absent_classes().empty()) {
      context.reporter.warn("sampler.background: no subject has a voxel of it");
    }
  }

  SamplerSpec spec_;
  uint64_t seed_;
  const Catalog& catalog_;
  Centers voxels_;  // every voxel of the region, or of the mask
  SubjectWeights turns_;
  std::unique_ptr<Targets> foreground_;
  std::unique_ptr<Targets> background_;  // or null
  Digest index_digest_;
  // Under min_share, the subjects that have such a window.
  Budget::Share share_;
  std::vector<int64_t> full_;
  std::optional<SubjectWeights> full_turns_;
};

}  // namespace

std::unique_ptr<Sampler> make_targeted_sampler(const SamplerContext& context) {
  return std::make_unique<TargetedSampler>(context);
}

}  // namespace patchfeed
