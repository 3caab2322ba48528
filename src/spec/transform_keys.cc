#include "kernels/float_kernels.h"
#include "kernels/intensity.h"
#include "recipe/augment.h"
#include "spec/keys.h"

namespace patchfeed {
namespace {

using Kind = AugmentStep::Kind;
using Over = NormalizeSpec::Over;

constexpr size_t kMaxSteps = 64;

// nnU-Net's defaults, in its order. Frozen, like every draw.
constexpr std::array<AugmentStep, 10> kNnUnet{{
    {Kind::kRotate, 0.2, -30, 30},
    {Kind::kScale, 0.2, 0.7, 1.4},
    {Kind::kNoise, 0.1, 0, 0.1},
    {Kind::kBlur, 0.2, 0.5, 1, 0.5},
    {Kind::kBrightness, 0.15, 0.75, 1.25},
    {Kind::kContrast, 0.15, 0.75, 1.25},
    {Kind::kLowResolution, 0.25, 0.5, 1, 0.5},
    {.kind = Kind::kGamma, .probability = 0.1, .low = 0.7, .high = 1.5, .inverted = true},
    {Kind::kGamma, 0.3, 0.7, 1.5},
    {Kind::kFlip, 0.5},
}};

// Reads the keys that steps share. Ranges default to the preset's.
class StepReader {
 public:
  template <typename Message>
  StepReader(Kind kind, const std::string& name, const Message& message) : key_("augment." + name) {
    step_.kind = kind;
    if (const auto* usual = std::ranges::find(kNnUnet, kind, &AugmentStep::kind); usual != kNnUnet.end()) {
      step_.low = usual->low;
      step_.high = usual->high;
    }
    if (kind == Kind::kFlip) step_.probability = 0.5;
    if (message.has_p()) step_.probability = between(message.p(), 0, 1, key_ + ".p");
    if constexpr (requires { message.axes(); }) {
      for (const int64_t axis : message.axes()) add_axis(axis);
    } else if (message.has_channel_p()) {
      step_.channel_probability = between(message.channel_p(), 0, 1, key_ + ".channel_p");
    }
  }

  [[nodiscard]] AugmentStep step() const { return step_; }

  AugmentStep with_range(const char* name, const Reals& range, double least, double most) {
    if (range.empty()) return step_;
    const std::string key = key_ + "." + name;
    step_.low = between(range[0], least, most, key);
    step_.high = between(range[range.size() - 1], least, most, key);
    if (range.size() == 1 && step_.kind == Kind::kRotate) step_.low = -step_.high;
    if (range.size() > 2 || step_.low > step_.high) refuse(key, "give [low, high], or one value from 0");
    return step_;
  }

 private:
  void add_axis(int64_t axis) {
    if (axis < 0 || axis >= kMaxSpatialRank || (step_.axes >> axis & 1U) != 0) {
      refuse(key_ + ".axes", "give spatial axes, counted from 0, each once");
    }
    step_.axes |= 1U << axis;
  }

  std::string key_;
  AugmentStep step_;
};

AugmentStep elastic_from(const v1::Augment::Warp& elastic) {
  AugmentStep step = StepReader(Kind::kElastic, "elastic", elastic).step();
  step.spacing = elastic.has_spacing() ? between(elastic.spacing(), 2, 1e6, "augment.elastic.spacing") : 32;
  step.high = elastic.has_magnitude() ? between(elastic.magnitude(), 0, step.spacing, "augment.elastic.magnitude")
                                      : step.spacing / 4;
  step.low = step.high;
  return step;
}

AugmentStep flip_or_turn_from(Kind kind, const char* name, const v1::Augment::OnAxes& given) {
  AugmentStep step = StepReader(kind, name, given).step();
  step.all = given.all();
  if (step.all && given.has_p()) refuse(fmt::format("augment.{}.p", name), "with all, nothing is drawn; remove one");
  return step;
}

AugmentStep step_from(const v1::Augment& entry) {
  const auto by_factor = [](Kind kind, const char* name, const auto& message, double least, double most) {
    return StepReader(kind, name, message).with_range("factor", message.factor(), least, most);
  };
  if (entry.has_flip()) return flip_or_turn_from(Kind::kFlip, "flip", entry.flip());
  if (entry.has_rot90()) return flip_or_turn_from(Kind::kQuarterTurn, "rot90", entry.rot90());
  if (entry.has_rotate()) {
    return StepReader(Kind::kRotate, "rotate", entry.rotate())
        .with_range("degrees", entry.rotate().degrees(), -360, 360);
  }
  if (entry.has_scale()) return by_factor(Kind::kScale, "scale", entry.scale(), 0.0625, 16);
  if (entry.has_elastic()) return elastic_from(entry.elastic());
  if (entry.has_noise()) {
    return StepReader(Kind::kNoise, "noise", entry.noise()).with_range("sigma", entry.noise().sigma(), 0, 1e15);
  }
  if (entry.has_blur()) {
    return StepReader(Kind::kBlur, "blur", entry.blur()).with_range("sigma", entry.blur().sigma(), 0, kMaxBlurSigma);
  }
  if (entry.has_brightness()) return by_factor(Kind::kBrightness, "brightness", entry.brightness(), 0, 1000);
  if (entry.has_contrast()) return by_factor(Kind::kContrast, "contrast", entry.contrast(), 0, 1000);
  if (entry.has_low_resolution())
    return by_factor(Kind::kLowResolution, "low_resolution", entry.low_resolution(), 0.01, 1);
  AugmentStep step =
      StepReader(Kind::kGamma, "gamma", entry.gamma()).with_range("exponent", entry.gamma().exponent(), 0.01, 100);
  step.inverted = entry.gamma().invert();
  return step;
}

std::vector<double> fixed_from(const Reals& given, double least, const std::string& key) {
  for (const double value : given) between(value, least, 1e38, key);
  return {given.begin(), given.end()};
}

void check_fixed(const v1::Normalize& normalize, const std::string& key) {
  const std::string& kind = normalize.kind();
  if (!normalize.over().empty() || !normalize.mask().empty() || !normalize.percentiles().empty() ||
      !normalize.from().empty() || kind == "percentiles") {
    refuse(key, "fixed numbers take the place of statistics; remove them, or over, mask, percentiles and from");
  }
  const bool bounded = kind != "zscore";
  const bool standardised = kind == "zscore" || kind == "ct";
  const bool bounds_suit =
      kind == "clip" || (normalize.low().empty() != bounded && normalize.high().empty() != bounded);
  if (!bounds_suit || normalize.mean().empty() == standardised || normalize.std().empty() == standardised) {
    refuse(key, "give low or high for clip, both for window, mean and std for zscore, and all four for ct");
  }
}

}  // namespace

NormalizeSpec normalize_from(const v1::Normalize& normalize, const std::string& key) {
  NormalizeSpec spec{.kind = normalize.kind(),
                     .mask = normalize.mask(),
                     .low = fixed_from(normalize.low(), -1e38, key + ".low"),
                     .high = fixed_from(normalize.high(), -1e38, key + ".high"),
                     .mean = fixed_from(normalize.mean(), -1e38, key + ".mean"),
                     .deviation = fixed_from(normalize.std(), 1e-37, key + ".std"),
                     .file = normalize.from()};
  if (spec.kind.empty() && spec.file.empty())
    refuse(key + ".kind", "missing; give clip, window, zscore, percentiles or ct");
  if (const Reals& given = normalize.percentiles(); !given.empty()) {
    if (spec.kind == "zscore")
      refuse(key + ".percentiles", "zscore has none; remove them, or use kind ct to clip first");
    if (given.size() != 2 || !(given[0] >= 0 && given[0] < given[1] && given[1] <= 100)) {
      refuse(key + ".percentiles", "give [low, high], from 0 to 100");
    }
    spec.percentiles = {given[0], given[1]};
  }
  if (!spec.low.empty() || !spec.high.empty() || !spec.mean.empty() || !spec.deviation.empty()) {
    check_fixed(normalize, key);
    spec.over = Over::kFixed;
    return spec;
  }
  if (spec.kind == "window") refuse(key, "window needs low and high; give them, or use kind percentiles");
  if (!spec.file.empty()) {
    if (!normalize.over().empty() && normalize.over() != "dataset") {
      refuse(key + ".over", "the file's numbers are of a dataset; remove over or from");
    }
    spec.file = checked_path(spec.file, key + ".from");
    spec.over = normalize.over().empty() ? Over::kFile : Over::kDataset;
    return spec;
  }
  if (spec.kind == "clip" && !spec.percentiles) refuse(key, "clip needs low, high or percentiles; give one");
  if (spec.kind == "ct" && spec.mask.empty()) {
    refuse(key + ".mask", "missing; name the labels, whose foreground ct measures, or give from: a statistics file");
  }
  if (normalize.over() == "patch") spec.over = Over::kPatch;
  if (normalize.over() == "dataset" || (normalize.over().empty() && spec.kind == "ct")) spec.over = Over::kDataset;
  return spec;
}

AugmentSpec augment_from(const v1::StreamSpec& spec) {
  AugmentSpec steps;
  for (const v1::Augment& entry : spec.augment()) {
    std::vector<const google::protobuf::FieldDescriptor*> keys;
    v1::Augment::GetReflection()->ListFields(entry, &keys);
    if (keys.size() != 1)
      refuse("augment", "write a list with one step in each entry, as in [{flip: {}}, {noise: {p: 0.1}}]");
    if (entry.preset().empty()) {
      steps.push_back(step_from(entry));
    } else {
      steps.insert(steps.end(), kNnUnet.begin(), kNnUnet.end());
    }
  }
  const auto count = [&](Kind kind) { return std::ranges::count(steps, kind, &AugmentStep::kind); };
  if (steps.size() > kMaxSteps || count(Kind::kElastic) > 1 || count(Kind::kScale) > 4) {
    refuse("augment", "has too many steps; give at most 64, with one elastic and four scale");
  }
  if (spec.sampler().kind() == "whole" && count(Kind::kQuarterTurn) > 0) {
    refuse("augment.rot90", "would change the shapes of whole subjects; remove it");
  }
  return steps;
}

void add_views(const AugmentSpec& steps, SamplerSpec& sampler) {
  if (sampler.kind != "grid") {
    if (std::ranges::none_of(steps, &AugmentStep::all)) return;
    refuse("augment", "all serves each window of a grid several times; remove it, or use sampler: {kind: grid}");
  }
  sampler.views = count_views(steps, sampler.window);
  if (sampler.views > kMaxViews)
    refuse("augment", "all would serve each window over 4,096 times; give it to fewer steps");
  const auto happens = [](const AugmentStep& step) { return step.interpolates() && step.probability > 0; };
  sampler.tells_axes = std::ranges::any_of(steps, &AugmentStep::is_spatial) && std::ranges::none_of(steps, happens);
}

}  // namespace patchfeed
