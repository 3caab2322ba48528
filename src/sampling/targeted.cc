// The samplers `label` and `weighted`: windows around voxels that a TallyIndex draws.
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "catalog/tally_index.h"
#include "sampling/centers.h"
#include "sampling/locality.h"

namespace patchfeed {
namespace {

class TargetedSampler final : public Sampler {
 public:
  explicit TargetedSampler(const SamplerContext& context)
      : spec_(context.spec),
        seed_(context.seed),
        voxels_(context, [](const Box& region) { return Lattice::over(region); }),
        indexes_(voxels_.subjects()) {
    const std::vector<Subject>& subjects = context.catalog.subjects();
    context.catalog.require_one_channel(spec_.source, "sampler.source");
    std::vector<Label> classes;
    for (const auto& [label, weight] : spec_.classes) {
      classes.push_back(label);
      weights_.push_back(weight);
    }
    TallySpec::Kind kind = classes.empty() ? TallySpec::Kind::kNonZero : TallySpec::Kind::kClasses;
    if (weighs()) kind = TallySpec::Kind::kWeights;
    if (classes.empty()) weights_ = {1};
    share_ = context.storage.budget.reserve(std::ssize(subjects) * (2 * kKiB + 64 * std::ssize(classes)),
                                            "the indexes of sampler.source");
    run_reported(
        weighs() ? "indexing weights" : "indexing labels", std::ssize(subjects), context.threads, context.reporter,
        [&](int64_t number, Heartbeat heartbeat) {
          const Subject& subject = subjects[number];
          TallySpec tally{kind, subject.sources[spec_.source].arrays[0], std::nullopt, subject.region, classes};
          if (spec_.mask) tally.mask = subject.sources[*spec_.mask].arrays[0];
          indexes_[number] = std::make_unique<TallyIndex>(context.storage, std::move(tally), heartbeat);
        });
    for (int64_t subject = 0; subject < voxels_.subjects(); ++subject) {
      if (voxels_.count(subject) > 0) visited_.push_back(subject);
    }
    report_gaps(context);
  }

  [[nodiscard]] int64_t size() const override { return spec_.samples; }

  [[nodiscard]] Sample at(int64_t epoch, int64_t index, Reader& reader) const override {
    const int64_t subject = visited_[even_visit(spec_, seed_, std::ssize(visited_), epoch, index).subject];
    const Lattice& region = voxels_.lattice(subject);
    const Lattice centers = window_centers({region.first, region.count}, spec_.window);
    const RandomWords words = draw(seed_, DrawStream::kTarget, epoch, index);
    Coords center = centers.first;
    if (unit(words[0]) < spec_.foreground && present_weight(subject) > 0) {
      center = target(subject, words, reader);
    } else if (spec_.mask) {
      const int64_t nth = below(draw(seed_, DrawStream::kMaskVoxel, epoch, index)[0], voxels_.count(subject));
      center = voxels_.at(subject, nth, reader);
    } else {
      const RandomWords starts = draw(seed_, DrawStream::kWindowStart, epoch, index);
      for (int axis = 0; axis < center.rank(); ++axis) center[axis] += below(starts[axis], centers.count[axis]);
    }
    for (int axis = 0; axis < center.rank(); ++axis) {
      center[axis] = std::clamp(center[axis], centers.first[axis], centers.first[axis] + centers.count[axis] - 1);
    }
    return {subject, center};
  }

  [[nodiscard]] Digest settings_digest() const override {
    Digest digest = Digest().add(spec_.kind).add(shape_text(spec_.window)).add(spec_.samples).add(spec_.mask ? 1 : 0);
    digest.add(std::bit_cast<int64_t>(spec_.foreground));
    for (const auto& [label, weight] : spec_.classes) {
      digest.add(static_cast<int64_t>(label)).add(std::bit_cast<int64_t>(weight));
    }
    return with_locality(digest, spec_.locality);
  }

  [[nodiscard]] Digest index_digest() const override {
    Digest digest = voxels_.index_digest();
    for (const auto& index : indexes_) digest.add(index->digest());
    return digest;
  }

  [[nodiscard]] int64_t index_bytes() const override {
    int64_t bytes = voxels_.index_bytes();
    for (const auto& index : indexes_) bytes += index->file_bytes();
    return bytes;
  }

 private:
  [[nodiscard]] bool weighs() const { return spec_.kind == "weighted"; }
  [[nodiscard]] double weight(int64_t subject, size_t column) const {
    return indexes_[subject]->total(column) > 0 ? weights_[column] : 0;
  }
  [[nodiscard]] double present_weight(int64_t subject) const {
    double sum = 0;
    for (size_t column = 0; column < weights_.size(); ++column) sum += weight(subject, column);
    return sum;
  }

  // Rounding must not carry a share up to the whole.
  static double share_of(uint64_t word, double total) { return std::min(unit(word) * total, std::nextafter(total, 0)); }

  Coords target(int64_t subject, const RandomWords& words, Reader& reader) const {
    const double choice = share_of(words[1], present_weight(subject));
    size_t column = 0;
    for (double sum = weight(subject, 0); sum <= choice;) sum += weight(subject, ++column);
    const TallyIndex& index = *indexes_[subject];
    const double total = index.total(column);
    return index.find(
        column,
        weighs() ? share_of(words[2], total) : static_cast<double>(below(words[2], static_cast<int64_t>(total))),
        reader);
  }

  void report_gaps(const SamplerContext& context) const {
    std::vector<std::string> bare;
    for (const int64_t subject : visited_) {
      if (present_weight(subject) == 0) bare.push_back(context.catalog.subjects()[subject].id);
    }
    if (!bare.empty()) {
      context.reporter.warn(fmt::format("sampler.source has no {} in these subjects, which are drawn uniformly: {}",
                                        weighs() ? "weight" : "foreground", list_text(bare)));
    }
    std::vector<std::string> absent;
    for (size_t column = 0; column < spec_.classes.size(); ++column) {
      const Label label = spec_.classes[column].first;
      if (std::ranges::any_of(indexes_, [&](const auto& index) { return index->total(column) > 0; })) continue;
      absent.push_back(label < 0 ? std::to_string(static_cast<int64_t>(label))
                                 : std::to_string(static_cast<uint64_t>(label)));
    }
    if (!absent.empty()) context.reporter.warn("sampler.classes: no subject has a voxel of " + list_text(absent));
  }

  SamplerSpec spec_;
  uint64_t seed_;
  Centers voxels_;  // every voxel of the region, or of the mask
  Budget::Share share_;
  std::vector<std::unique_ptr<TallyIndex>> indexes_;
  std::vector<double> weights_;  // of the indexes' columns
  std::vector<int64_t> visited_;
};

}  // namespace

std::unique_ptr<Sampler> make_targeted_sampler(const SamplerContext& context) {
  return std::make_unique<TargetedSampler>(context);
}

}  // namespace patchfeed
