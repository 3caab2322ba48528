#include "sampling/targets.h"

#include <cmath>
#include <mutex>
#include <set>
#include <shared_mutex>

#include "base/search.h"
#include "catalog/instance_index.h"
#include "catalog/tally_index.h"
#include "catalog/window_scan.h"
#include "sampling/centers.h"

namespace patchfeed {
namespace {

// Sets of labels, each with its weight.
using Classes = std::vector<std::pair<std::vector<Label>, double>>;

Classes classes_of(const SamplerSpec& spec) {
  Classes all;
  for (const auto& [label, weight] : spec.classes) all.emplace_back(std::vector{label}, weight);
  all.insert(all.end(), spec.class_sets.begin(), spec.class_sets.end());
  return all;
}

TargetSpec target_spec(const SamplerSpec& spec, const Classes& classes) {
  TargetSpec target{classes.empty() ? TargetSpec::Kind::kNonZero : TargetSpec::Kind::kClasses, spec.source};
  if (spec.traits().target == SamplerTraits::Target::kWeights) target.kind = TargetSpec::Kind::kWeights;
  if (spec.mask) target.masks.push_back(*spec.mask);
  std::set<Label> labels;
  for (const auto& [set, weight] : classes) labels.insert(set.begin(), set.end());
  target.classes.assign(labels.begin(), labels.end());
  if (spec.outside.rank() > 0) {
    target.hole = hole_of(spec);
    target.hole_digest = with_outside({}, spec);
  }
  return target;
}

std::string label_text(Label label) {
  return label < 0 ? std::to_string(static_cast<int64_t>(label)) : std::to_string(static_cast<uint64_t>(label));
}

// Rounding must not carry a share up to the whole.
double share_of(uint64_t word, double total) { return std::min(unit(word) * total, std::nextafter(total, 0)); }

// A class by its weight and then one of its voxels; or with no classes, a voxel by its own weight.
class WeighedVoxels final : public Targets {
 public:
  WeighedVoxels(const SamplerContext& context, const TargetSpec& target, const Classes& classes)
      : subjects_(context.catalog.size()),
        weighs_(target.kind == TargetSpec::Kind::kWeights),
        index_(context.storage, context.catalog, target, context.threads, context.reporter) {
    for (const auto& [labels, weight] : classes) {
      Class& added = classes_.emplace_back(Class{.weight = weight});
      for (const Label label : labels) {
        added.columns.push_back(std::ranges::lower_bound(target.classes, label) - target.classes.begin());
        added.name += (added.name.empty() ? "" : "+") + label_text(label);
      }
    }
    if (classes.empty()) classes_.push_back({{0}, 1});
  }

  [[nodiscard]] bool has_any(int64_t subject) const override {
    return std::ranges::any_of(classes_, [&](const Class& one) { return total(subject, one) > 0; });
  }

  [[nodiscard]] Coords draw(int64_t number, const Subject& subject, const RandomWords& words,
                            Reader& reader) const override {
    double present = 0;
    for (const Class& one : classes_) present += weight(number, one);
    const double choice = share_of(words[1], present);
    auto chosen = classes_.begin();
    for (double sum = weight(number, *chosen); sum <= choice;) sum += weight(number, *++chosen);
    const double all = total(number, *chosen);
    const double target =
        weighs_ ? share_of(words[2], all) : static_cast<double>(below(words[2], static_cast<int64_t>(all)));
    return index_.find(number, subject, chosen->columns, target, reader);
  }

  [[nodiscard]] std::vector<std::string> absent_classes() const override {
    std::vector<std::string> absent;
    for (const Class& one : classes_) {
      int64_t subject = 0;
      while (subject < subjects_ && total(subject, one) == 0) ++subject;
      if (subject == subjects_ && !one.name.empty()) absent.push_back(one.name);
    }
    return absent;
  }

  [[nodiscard]] Digest digest(int64_t subject) const override { return index_.digest(subject); }
  [[nodiscard]] int64_t index_bytes() const override { return index_.file_bytes(); }

 private:
  struct Class {
    std::vector<size_t> columns;  // of the index
    double weight = 1;
    std::string name;
  };

  [[nodiscard]] double total(int64_t subject, const Class& one) const {
    double sum = 0;
    for (const size_t column : one.columns) sum += index_.total(subject, column);
    return sum;
  }
  [[nodiscard]] double weight(int64_t subject, const Class& one) const {
    return total(subject, one) > 0 ? one.weight : 0;
  }

  int64_t subjects_;
  bool weighs_;
  TallyIndex index_;
  std::vector<Class> classes_;
};

class Instances final : public Targets {
 public:
  Instances(const SamplerContext& context, TargetSpec target)
      : index_(context.storage, context.catalog, std::move(target), context.threads, context.reporter) {}

  [[nodiscard]] bool has_any(int64_t subject) const override { return index_.count(subject) > 0; }
  [[nodiscard]] Coords draw(int64_t number, const Subject& subject, const RandomWords& words,
                            Reader& reader) const override {
    const auto choose = [&](int64_t voxels) { return below(words[2], voxels); };
    return index_.find(number, subject, below(words[1], index_.count(number)), choose, reader);
  }
  [[nodiscard]] Digest digest(int64_t subject) const override { return index_.digest(subject); }
  [[nodiscard]] int64_t index_bytes() const override { return index_.file_bytes(); }

 private:
  InstanceIndex index_;
};

// The centres of the windows that have `min_share` of foreground.
class FullWindows final : public Targets {
 public:
  FullWindows(const SamplerContext& context, const TargetSpec& target)
      : spec_(context.spec), entries_(build(context, target)) {}

  [[nodiscard]] bool has_any(int64_t subject) const override { return tail(subject).count > 0; }
  [[nodiscard]] Coords draw(int64_t number, const Subject& subject, const RandomWords& words,
                            Reader& reader) const override {
    const int64_t count = tail(number).count;
    const MaskIndex index(entries_.table(), entries_.entry(number), count);
    return window_centers(subject.sampled, spec_).at(index.select(below(words[2], count), reader));
  }
  [[nodiscard]] Digest digest(int64_t subject) const override { return tail(subject).digest; }
  [[nodiscard]] int64_t index_bytes() const override { return entries_.table().size(); }

 private:
  [[nodiscard]] MaskIndex::Tail tail(int64_t subject) const { return entries_.tail<MaskIndex::Tail>(subject); }

  static Windows windows_in(const Box& sampled, const SamplerSpec& spec) {
    const Lattice centers = window_centers(sampled, spec);
    Windows windows{{centers.first, centers.count}, spec.window, centers_touching(spec.outside, spec.window)};
    for (int axis = 0; axis < sampled.rank(); ++axis) {
      windows.starts.start[axis] -= spec.window[axis] / 2;
      if (windows.hole.rank() > 0) windows.hole.start[axis] -= spec.window[axis] / 2;
    }
    return windows;
  }

  static SubjectTable build(const SamplerContext& context, TargetSpec target) {
    const SamplerSpec& spec = context.spec;
    Budget& budget = context.storage.budget;
    target.hole = nullptr;  // whole windows are left out instead
    const TargetReader targets(std::move(target), context.catalog.spec());
    // By division, so that 3 voxels of 30 meet 0.1.
    const int64_t voxels = spec.window.product();
    const int64_t least = first_where(voxels, [&](int64_t count) {
      return static_cast<double>(count) / static_cast<double>(voxels) >= spec.min_share;
    });

    SubjectTable::Recipe recipe = targets.recipe("windows", "indexing windows", MaskIndex::kFormatVersion);
    recipe.settings = with_overhang(with_outside(recipe.settings.add(shape_text(spec.window)).add(least), spec), spec);
    recipe.tail_bytes = sizeof(MaskIndex::Tail);
    std::shared_mutex turns;
    recipe.build = [&](const Subject& subject, Append append, Advance advance) {
      const Windows windows = windows_in(subject.sampled, spec);
      const int64_t bytes = window_scan_bytes(subject.sampled, windows);
      // A subject that does not fit beside those of other threads waits until it is alone.
      std::shared_lock together(turns);
      std::unique_lock alone(turns, std::defer_lock);
      std::optional<Budget::Share> share = budget.try_reserve(bytes);
      if (!share) {
        together.unlock();
        alone.lock();
        share = budget.reserve(bytes, "sampler.min_share in subject " + subject.id,
                               "raise --memory, or narrow sampler.region");
      }
      MaskIndex::write([&](RunSink visit) { scan_windows(targets, subject, windows, least, budget, advance, visit); },
                       append);
    };
    return {context.storage, context.catalog, recipe, context.threads, context.reporter};
  }

  SamplerSpec spec_;
  SubjectTable entries_;
};

}  // namespace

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

std::unique_ptr<Targets> make_foreground(const SamplerContext& context) {
  const SamplerSpec& spec = context.spec;
  context.catalog.require_one_channel(spec.source, "sampler.source");
  const Classes classes = classes_of(spec);
  TargetSpec target = target_spec(spec, classes);
  if (spec.min_share > 0) return std::make_unique<FullWindows>(context, target);
  if (!spec.by_instance) return std::make_unique<WeighedVoxels>(context, target, classes);
  target.kind = TargetSpec::Kind::kInstances;
  return std::make_unique<Instances>(context, std::move(target));
}

std::unique_ptr<Targets> make_background(const SamplerContext& context) {
  const SamplerSpec& spec = context.spec;
  if (spec.background.empty()) return nullptr;
  const Classes classes{{spec.background, 1}};
  TargetSpec target = target_spec(spec, classes);
  if (spec.background_mask) target.masks.push_back(*spec.background_mask);
  return std::make_unique<WeighedVoxels>(context, target, classes);
}

}  // namespace patchfeed
