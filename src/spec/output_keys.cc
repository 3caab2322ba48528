#include "spec/output_keys.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "base/text.h"
#include "catalog/world.h"
#include "recipe/outputs/output_spec.h"

namespace patchfeed {
namespace {

constexpr int64_t kMaxChannels = 4096;
constexpr int64_t kMaxLevels = 16;
constexpr int64_t kMaxAnnotations = int64_t{1} << 20;
constexpr int64_t kMaxView = 255;

void check_count(int64_t count, int64_t most, const std::string& key) {
  if (count > most) refuse(key, fmt::format("has {} entries; give at most {}", count, most));
}

std::vector<std::vector<Label>> regions_from(const v1::Field& field, const std::string& key) {
  check_count(field.regions_size(), kMaxChannels, key);
  std::vector<std::vector<Label>> regions;
  for (const v1::LabelSet& set : field.regions()) {
    if (set.labels().empty()) refuse(key, "has a region with no label; give each some, as in [[1, 2], 2]");
    std::vector<Label>& labels = regions.emplace_back();
    for (const std::string& label : set.labels()) labels.push_back(label_from(label, key));
    std::ranges::sort(labels);
  }
  return regions;
}

std::vector<Coords> offsets_from(const v1::Field& field, const Coords& size, const std::string& key) {
  check_count(field.affinities_size(), kMaxChannels, key);
  std::vector<Coords> offsets;
  for (const v1::AxisNumbers& entry : field.affinities()) {
    if (entry.numbers_size() != size.rank()) {
      refuse(key,
             fmt::format("give a list of offsets, each with a number for each of {} axes, as in [[0, -1], [-1, 0]]",
                         size.rank()));
    }
    Coords& offset = offsets.emplace_back();
    for (const int64_t number : entry.numbers()) {
      const int64_t length = size[offset.rank()];
      if (number <= -length || number >= length) {
        refuse(key, fmt::format("an offset of {} leaves the patch, which is {} long on axis {}; lower it", number,
                                length, offset.rank()));
      }
      offset.push_back(number);
    }
  }
  return offsets;
}

std::vector<Coords> factors_from(const v1::Field& field, int rank, const std::string& key) {
  check_count(field.downsample_size(), kMaxLevels, key);
  std::vector<Coords> levels;
  for (const v1::AxisNumbers& entry : field.downsample()) {
    if (entry.numbers_size() != 1 && entry.numbers_size() != rank) {
      refuse(key, fmt::format("give each level one factor, or one for each of {} axes", rank));
    }
    Coords& factors = levels.emplace_back();
    for (int axis = 0; axis < rank; ++axis) {
      factors.push_back(in_range(entry.numbers(axis % entry.numbers_size()), kMaxLength, key));
    }
  }
  return levels;
}

void add_target(const v1::Field& field, const FieldSpec& owner, OutputSpec& spec) {
  const std::string key = "fields." + owner.name;
  const auto choose = [&](const std::string& target, bool is_given) {
    if (is_given && !spec.target.empty()) {
      refuse(key, fmt::format("has both {} and {}; give each a field of its own, from the same source", spec.target,
                              target));
    }
    if (is_given) spec.target = target;
    return is_given;
  };
  if (choose("one_hot", field.has_one_hot())) spec.one_hot = in_range(field.one_hot(), kMaxChannels, key + ".one_hot");
  if (choose("regions", !field.regions().empty())) spec.regions = regions_from(field, key + ".regions");
  if (choose("boundaries", !field.boundaries().empty())) {
    spec.boundaries = field.boundaries() == "thick" ? OutputSpec::Boundaries::kThick : OutputSpec::Boundaries::kInner;
  }
  if (choose("affinities", !field.affinities().empty())) {
    spec.affinities = offsets_from(field, owner.size, key + ".affinities");
  }
  spec.renumbers = choose("renumber", field.renumber());
}

void check_columns(const v1::Annotations& given, bool are_boxes, const std::string& key) {
  const int groups = static_cast<int>(std::ranges::count(
      std::array{given.coordinates().empty(), given.low().empty(), given.high().empty(), given.size().empty()}, false));
  if (!are_boxes && (groups > (given.coordinates().empty() ? 0 : 1) || given.inclusive())) {
    refuse(key, "low, high, size and inclusive are for boxes; name a landmark's columns in coordinates");
  }
  const bool is_pair = groups == 2 && (given.high().empty() ? !given.size().empty() : !given.low().empty());
  if (are_boxes && groups > 0 && !is_pair)
    refuse(key, "name the columns of low and high, of low and size, or of coordinates and size");
}

AnnotationSpec annotations_from(const v1::Annotations& given, bool are_boxes, const std::string& key) {
  AnnotationSpec spec{.key = key};
  if (given.has_max()) spec.most = in_range(given.max(), kMaxAnnotations, key + ".max");
  if (given.path().empty()) {
    v1::Annotations rest = given;
    rest.clear_max();
    if (!are_boxes || rest.ByteSizeLong() > 0) refuse(key + ".path", "missing; name the CSV file");
    return spec;
  }
  check_columns(given, are_boxes, key);
  spec.path = checked_path(given.path(), key + ".path");
  spec.is_stored = given.space() == "stored";
  if (!given.space().empty()) spec.space = spec.is_stored ? Space::kVoxels : space_named(given.space());
  spec.coordinates.assign(given.coordinates().begin(), given.coordinates().end());
  spec.low.assign(given.low().begin(), given.low().end());
  spec.high.assign(given.high().begin(), given.high().end());
  spec.size.assign(given.size().begin(), given.size().end());
  spec.is_inclusive = given.inclusive();
  if (spec.is_inclusive && spec.is_in_world())
    refuse(key + ".inclusive", "is for voxels, and lengths have no last one; remove it");
  spec.label = given.label();
  spec.classes = {given.classes().begin(), given.classes().end()};
  spec.swap = swap_from(given.swap(), key + ".swap");
  return spec;
}

}  // namespace

std::vector<Relabel> swap_from(const LabelPairs& pairs, const std::string& key) {
  std::map<Label, Label> partners;
  for (const auto& [first, second] : pairs) {
    const Label one = label_from(first, key);
    const Label other = label_from(second, key);
    if (partners.emplace(one, other).first->second != other || partners.emplace(other, one).first->second != one) {
      refuse(key, fmt::format("{} or {} is in another pair too; give each label one partner", first, second));
    }
  }
  std::vector<Relabel> swap;
  swap.reserve(partners.size());
  for (const auto& [from, to] : partners) swap.push_back({from, to});
  return swap;
}

void add_outputs(const v1::Field& field, const SourceSpec& source, FieldSpec& spec) {
  const std::string key = "fields." + spec.name;
  spec.view = field.view();
  if (spec.view < 0 || spec.view > kMaxView) refuse(key + ".view", fmt::format("give a number from 0 to {}", kMaxView));
  if (spec.size.rank() == 0 && (!field.affinities().empty() || !field.downsample().empty())) {
    refuse(key, "affinities and downsample are for a field with a size; remove them, or use a sampler with windows");
  }
  OutputSpec outputs;
  add_target(field, spec, outputs);
  outputs.downsample = factors_from(field, spec.size.rank(), key + ".downsample");
  if (!outputs.downsample.empty() && !outputs.affinities.empty()) {
    refuse(key + ".downsample", "would not suit the affinities' offsets; remove it, or add a field with a scale");
  }
  if (field.has_boxes()) outputs.boxes = annotations_from(field.boxes(), true, key + ".boxes");
  if (field.has_landmarks()) outputs.landmarks = annotations_from(field.landmarks(), false, key + ".landmarks");
  if (outputs.landmarks || (outputs.boxes && !outputs.boxes_labels())) {
    if (source.is_companion) refuse(key, "a companion has no place; move boxes and landmarks to another field");
    if (spec.pad == Pad::kReflect)
      refuse(key + ".pad", "reflect would show objects that the table does not list; use constant or edge");
  }
  if (!field.ignore().empty()) {
    outputs.ignore = label_from(field.ignore(), key + ".ignore");
    if (outputs.target.empty() && !outputs.boxes_labels()) {
      refuse(key + ".ignore",
             "is for a target, or the boxes of labels; remove it, since labels are served as they are");
    }
    if (*outputs.ignore >= 0 && *outputs.ignore < outputs.one_hot) {
      refuse(key + ".ignore", "is one of the classes of one_hot; lower that, or list the other labels in regions");
    }
  }
  if (!outputs.target.empty()) outputs.dtype = std::exchange(spec.dtype, std::nullopt);
  if (!outputs.target.empty() || !outputs.downsample.empty() || outputs.boxes || outputs.landmarks) {
    spec.outputs = std::make_shared<const OutputSpec>(std::move(outputs));
  }
}

void check_outputs(const JobSpec& job) {
  for (const FieldSpec& field : job.fields) {
    if (field.view != 0 && job.sampler.traits().tiles && std::ranges::any_of(job.augment, &AugmentStep::is_spatial)) {
      refuse("fields." + field.name + ".view",
             "a grid's windows have one pose each, which stitching undoes; remove it, or give the steps all");
    }
    if (job.sampler.packed && field.inside && has_target(field)) {
      refuse("fields." + field.name + ".inside",
             "packed rows of a target have other offsets; move it to another field");
    }
  }
}

}  // namespace patchfeed
