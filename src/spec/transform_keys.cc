#include <algorithm>
#include <iterator>

#include "recipe/augment.h"
#include "recipe/nnunet_preset.h"
#include "spec/keys.h"

namespace patchfeed {
namespace {

using google::protobuf::FieldDescriptor;

constexpr size_t kMaxSteps = 64;

// Reads a step's keys by their names, so that a new step needs no code here.
class StepReader {
 public:
  StepReader(const v1::Augment& entry, const FieldDescriptor& key)
      : message_(v1::Augment::GetReflection()->GetMessage(entry, &key)),
        reflection_(*message_.GetReflection()),
        name_(key.name()) {}

  [[nodiscard]] AugmentStep step() const {
    AugmentStep step = default_step(name_);
    step.probability = number("p", 0, 1).value_or(step.probability);
    step.channel_probability = number(step.changes_labels() ? "class_p" : "channel_p", 0, 1).value_or(1);
    step.axes = axes();
    step.all = given("all") != nullptr;
    step.inverted = given("invert") != nullptr;
    step.shared = given("shared") != nullptr;
    step.per_axis = given("per_axis") != nullptr;
    if (step.all && given("p") != nullptr) refuse(path_of("p"), "with all, nothing is drawn; remove one");
    read_range(step);
    if (step.type->read != nullptr) {
      step.type->read([&](std::string_view key, double least, double most) { return number(key, least, most); }, step);
    }
    return step;
  }

 private:
  [[nodiscard]] std::string path_of(std::string_view key) const { return fmt::format("augment.{}.{}", name_, key); }

  // Null unless the step has such a key, and it is set.
  [[nodiscard]] const FieldDescriptor* given(std::string_view key) const {
    const FieldDescriptor* field = message_.GetDescriptor()->FindFieldByName(std::string(key));
    if (field == nullptr) return nullptr;
    const bool is_set =
        field->is_repeated() ? reflection_.FieldSize(message_, field) > 0 : reflection_.HasField(message_, field);
    return is_set ? field : nullptr;
  }

  [[nodiscard]] std::optional<double> number(std::string_view key, double least, double most) const {
    const FieldDescriptor* field = given(key);
    if (field == nullptr) return std::nullopt;
    return between(reflection_.GetDouble(message_, field), least, most, path_of(key));
  }

  [[nodiscard]] unsigned axes() const {
    const FieldDescriptor* field = given("axes");
    unsigned bits = 0;
    for (int i = 0; field != nullptr && i < reflection_.FieldSize(message_, field); ++i) {
      const int64_t axis = reflection_.GetRepeatedInt64(message_, field, i);
      if (axis < 0 || axis >= kMaxSpatialRank || (bits >> axis & 1U) != 0) {
        refuse(path_of("axes"), "give spatial axes, counted from 0, each once");
      }
      bits |= 1U << axis;
    }
    return bits;
  }

  void read_range(AugmentStep& step) const {
    const StepType::Range& range = step.type->range;
    const FieldDescriptor* field = given(range.key);
    if (field == nullptr) return;
    const std::string key = path_of(range.key);
    const int count = reflection_.FieldSize(message_, field);
    step.low = between(reflection_.GetRepeatedDouble(message_, field, 0), range.least, range.most, key);
    step.high = between(reflection_.GetRepeatedDouble(message_, field, count - 1), range.least, range.most, key);
    if (count == 1 && range.least == -range.most) step.low = -step.high;
    if (count > 2 || step.low > step.high) refuse(key, "give [low, high], or one value from 0");
  }

  const google::protobuf::Message& message_;
  const google::protobuf::Reflection& reflection_;
  std::string name_;
};

// A field lies in the middle of its crop. Where that is between voxels, the others have to move with it.
void check_crops(const JobSpec& job) {
  const auto odd_axes = [](const FieldSpec& field) {
    Coords parities;
    for (int axis = 0; axis < field.size.rank(); ++axis) {
      const bool is_odd = field.crop.rank() > 0 && (field.crop[axis] - field.size[axis]) % 2 != 0;
      parities.push_back(is_odd ? 1 + field.size[axis] % 2 : 0);
    }
    return parities;
  };
  const FieldSpec* first = nullptr;
  for (const FieldSpec& field : job.fields) {
    if (field.size.rank() == 0) continue;
    if (first == nullptr) first = &field;
    if (odd_axes(field) == odd_axes(*first)) continue;
    refuse(fmt::format("fields.{} and fields.{}", first->name, field.name),
           "would lie half a voxel apart; make each crop differ from its size by an even number, or give both fields "
           "the same crop and size");
  }
}

}  // namespace

void add_augment_keys(const v1::Field& field, const CatalogSpec& catalog, FieldSpec& spec) {
  const std::string key = "fields." + spec.name;
  spec.fills_first = field.fill_first();
  spec.is_perturbed = field.perturb();
  if (catalog.sources[spec.source].is_companion && (field.has_mask() || spec.fills_first || spec.is_perturbed)) {
    refuse(key, "a companion is not augmented; remove mask, fill_first and perturb");
  }
  if (!field.crop().empty()) {
    if (spec.size.rank() == 0) refuse(key + ".crop", "is for a field with a size; remove it");
    spec.crop = lengths(field.crop(), spec.size.rank(), key + ".crop");
  }
  if (!field.has_mask()) return;
  spec.mask = source_number(catalog.sources, field.mask().source(), key + ".mask");
  spec.masked_channels.assign(field.mask().channels().begin(), field.mask().channels().end());
  std::ranges::sort(spec.masked_channels);
  if (!spec.masked_channels.empty() && spec.masked_channels.front() < 0) {
    refuse(key + ".mask.channels", "give channels, counted from 0");
  }
}

void check_augment_keys(const JobSpec& job) {
  check_crops(job);
  const auto step = std::ranges::find_if(job.augment, &AugmentStep::changes_labels);
  if (step == job.augment.end() || std::ranges::any_of(job.fields, &FieldSpec::is_perturbed)) return;
  refuse(fmt::format("augment.{}", step->type->key),
         "has no field to change; give perturb: true to the labels that the network reads, or remove the step");
}

AugmentSpec augment_from(const v1::StreamSpec& spec) {
  AugmentSpec steps;
  for (const v1::Augment& entry : spec.augment()) {
    std::vector<const FieldDescriptor*> keys;
    v1::Augment::GetReflection()->ListFields(entry, &keys);
    if (keys.size() != 1)
      refuse("augment", "write a list with one step in each entry, as in [{flip: {}}, {noise: {p: 0.1}}]");
    if (entry.preset().empty()) {
      steps.push_back(StepReader(entry, *keys.front()).step());
    } else {
      std::ranges::copy(nnunet_steps(), std::back_inserter(steps));
    }
  }
  const auto count = [&](std::string_view key) {
    return std::ranges::count(steps, &step_type(key), &AugmentStep::type);
  };
  if (steps.size() > kMaxSteps || count("elastic") > 1 || count("scale") > 4 || count("shear") > 4) {
    refuse("augment", "has too many steps; give at most 64, with one elastic, four scale and four shear");
  }
  if (spec.sampler().kind() == "whole" && count("rot90") > 0) {
    refuse("augment.rot90", "would change the shapes of whole subjects; remove it");
  }
  return steps;
}

void add_views(const AugmentSpec& steps, SamplerSpec& sampler) {
  if (!sampler.traits().tiles) {
    if (std::ranges::none_of(steps, &AugmentStep::all)) return;
    refuse("augment", "all serves each window of a grid several times; remove it, or use sampler: {kind: grid}");
  }
  sampler.views = count_views(steps, sampler.window);
  if (sampler.views > kMaxViews)
    refuse("augment", "all would serve each window over 4,096 times; give it to fewer steps");
  sampler.tells_axes = std::ranges::any_of(steps, &AugmentStep::is_spatial) && first_warp(steps).empty();
}

}  // namespace patchfeed
