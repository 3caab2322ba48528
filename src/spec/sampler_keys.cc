#include <map>
#include <set>

#include "catalog/target_reader.h"
#include "catalog/world.h"
#include "spec/keys.h"

namespace patchfeed {
namespace {

void check_keys(const v1::Sampler& sampler) {
  if (sampler.kind().empty()) refuse("sampler.kind", "missing; write for example sampler: {kind: dense}");
  const auto only_for = [&](const std::vector<std::string>& kinds, const std::string& key, bool given) {
    if (given && std::ranges::count(kinds, sampler.kind()) == 0) {
      refuse("sampler." + key, fmt::format("is for kind {} only; remove it", list_text(kinds)));
    }
  };
  const std::vector<std::string> with_windows{"dense", "uniform", "label", "weighted", "grid", "points"};
  only_for(with_windows, "size", !sampler.size().empty());
  only_for(with_windows, "mask", !sampler.mask().empty());
  only_for({"dense", "uniform", "label", "weighted", "grid"}, "within", !sampler.within().empty());
  only_for({"dense", "uniform", "label", "weighted"}, "outside", !sampler.outside().empty());
  only_for({"dense"}, "stride", !sampler.stride().empty());
  only_for({"dense", "points", "whole"}, "shuffle", sampler.has_shuffle());
  only_for({"uniform", "label", "weighted"}, "samples", sampler.has_samples());
  only_for({"dense", "uniform", "label", "weighted"}, "locality", sampler.has_locality());
  only_for({"dense", "uniform"}, "locality.block", !sampler.locality().block().empty());
  only_for({"grid"}, "overlap", !sampler.overlap().empty());
  only_for({"label", "weighted"}, "source", !sampler.source().empty());
  only_for({"label"}, "foreground", sampler.has_foreground());
  only_for({"label"}, "classes", !sampler.classes().empty());
  only_for({"label"}, "foreground_rows", sampler.has_foreground_rows());
  only_for({"label"}, "background", !sampler.background().empty());
  only_for({"label"}, "background_mask", !sampler.background_mask().empty());
  only_for({"label"}, "by", !sampler.by().empty());
  only_for({"label"}, "min_share", sampler.has_min_share());
  only_for({"label", "weighted"}, "clamp", !sampler.clamp().empty());
  only_for({"uniform", "label", "weighted"}, "overhang", !sampler.overhang().empty());
  only_for({"points"}, "space", !sampler.space().empty());
  only_for({"points"}, "path", !sampler.path().empty());
  only_for({"points"}, "coordinates", !sampler.coordinates().empty());
  only_for({"whole"}, "collate", !sampler.collate().empty());
  only_for({"whole"}, "max_voxels", sampler.has_max_voxels());
}

Coords window_from(const v1::Sampler& sampler, const std::vector<FieldSpec>& fields, int rank) {
  if (!sampler.size().empty()) return lengths(sampler.size(), rank, "sampler.size");
  Coords window = Coords::filled(rank, 1);
  for (const FieldSpec& field : fields) {
    for (int axis = 0; axis < field.size.rank(); ++axis) window[axis] = std::max(window[axis], field.size[axis]);
  }
  const auto differs = [&](const FieldSpec& field) { return field.size.rank() > 0 && field.size != window; };
  const SamplerTraits& traits = traits_of(sampler.kind());
  if ((traits.tiles || traits.target != SamplerTraits::Target::kNone) && std::ranges::any_of(fields, differs)) {
    refuse("sampler.size", "missing, and the fields' sizes differ; give the window");
  }
  return window;
}

Locality locality_from(const v1::Sampler& sampler, int rank) {
  if (sampler.has_shuffle() && !sampler.shuffle())
    refuse("sampler.locality", "is a way to shuffle; remove it or shuffle");
  Locality locality{in_range(sampler.locality().window(), kMaxBatch, "sampler.locality.window")};
  if (sampler.locality().block().empty()) return locality;
  if (!sampler.mask().empty() || !sampler.outside().empty()) {
    refuse("sampler.locality.block", "does not go with mask or outside; remove it, to draw by subject");
  }
  locality.block = lengths(sampler.locality().block(), rank, "sampler.locality.block");
  return locality;
}

Coords overlap_from(const Numbers& numbers, const Coords& window) {
  Coords overlap = Coords::filled(window.rank(), 0);
  if (numbers.size() > 1 && numbers.size() != window.rank()) {
    refuse("sampler.overlap", fmt::format("has {} axes; give one number, or {}", numbers.size(), window.rank()));
  }
  for (int axis = 0; axis < window.rank() && !numbers.empty(); ++axis) {
    overlap[axis] = numbers[numbers.size() == 1 ? 0 : axis];
    // One number suits slices too.
    if (numbers.size() == 1 && window[axis] == 1 && window.product() > 1 && overlap[axis] > 0) overlap[axis] = 0;
    if (overlap[axis] < 0 || overlap[axis] >= window[axis]) {
      refuse("sampler.overlap", fmt::format("is {} on axis {}; give voxels from 0 to {}, less than the window",
                                            overlap[axis], axis, window[axis] - 1));
    }
  }
  return overlap;
}

void add_overhang(const v1::Sampler& sampler, SamplerSpec& spec) {
  const Numbers& numbers = sampler.overhang();
  const int rank = spec.window.rank();
  if (numbers.size() > 1 && numbers.size() != rank) {
    refuse("sampler.overhang", fmt::format("has {} axes; give one number, or {}", numbers.size(), rank));
  }
  for (int axis = 0; axis < rank && !numbers.empty(); ++axis) {
    const int64_t voxels = numbers[numbers.size() == 1 ? 0 : axis];
    const bool is_slice = numbers.size() == 1 && spec.window[axis] == 1 && spec.window.product() > 1;
    if (voxels < 0 || (voxels >= spec.window[axis] && !is_slice)) {
      refuse("sampler.overhang", fmt::format("is {} on axis {}; give voxels from 0 to {}, less than the window", voxels,
                                             axis, spec.window[axis] - 1));
    }
    spec.overhang.push_back(is_slice ? 0 : voxels);
  }
  if (sampler.clamp() == "low") spec.clamp = Clamp::kLow;
  if (sampler.clamp() == "none") spec.clamp = Clamp::kNone;
  if ((numbers.empty() && spec.clamp == Clamp::kBoth) || (sampler.within().empty() && sampler.outside().empty()))
    return;
  refuse(numbers.empty() ? "sampler.clamp" : "sampler.overhang",
         "lets windows pass the edge, which within and outside forbid; remove one");
}

// "1+2+3". A plus that follows no digit is a sign.
std::vector<Label> labels_from(const std::string& text) {
  std::set<Label> labels;
  std::string plain = text;
  std::erase(plain, ' ');
  for (size_t start = 0; start <= plain.size();) {
    const size_t end = std::min(plain.find('+', start + 1), plain.size());
    labels.insert(label_from(plain.substr(start, end - start), "sampler.classes"));
    start = end + 1;
  }
  return {labels.begin(), labels.end()};
}

void add_classes(const v1::Sampler& sampler, SamplerSpec& spec) {
  std::map<std::vector<Label>, double> classes;
  for (const auto& [text, weight] : sampler.classes()) {
    between(weight, 0, 1e15, "sampler.classes." + text);
    if (!classes.emplace(labels_from(text), weight).second) refuse("sampler.classes", "has a label twice; remove one");
  }
  std::erase_if(classes, [](const auto& entry) { return entry.second == 0; });
  std::set<Label> all;
  for (const auto& [labels, weight] : classes) {
    all.insert(labels.begin(), labels.end());
    if (labels.size() == 1) {
      spec.classes.emplace_back(labels.front(), weight);
    } else {
      spec.class_sets.emplace_back(labels, weight);
    }
  }
  if (std::max(all.size(), classes.size()) > TargetSpec::kMaxClasses || (all.empty() && !sampler.classes().empty())) {
    refuse(
        "sampler.classes",
        "give 1 to 255 classes a weight above 0, with at most 255 labels in all; or use foreground alone for all that "
        "is not 0, or by: instance");
  }
}

void add_foreground(const v1::Sampler& sampler, int64_t batch, SamplerSpec& spec) {
  if (sampler.has_foreground()) spec.foreground = between(sampler.foreground(), 0, 1, "sampler.foreground");
  if (!sampler.has_foreground_rows()) {
    if (sampler.has_foreground() || !sampler.classes().empty() || spec.by_instance || sampler.has_min_share()) return;
    refuse("sampler.foreground",
           "missing; give the probability of a window on foreground, or classes: {value: weight}");
  }
  if (sampler.has_foreground()) refuse("sampler.foreground_rows", "takes the place of foreground; remove one");
  const v1::ForegroundRows& rows = sampler.foreground_rows();
  const int64_t of = rows.has_of() ? in_range(rows.of(), kMaxCount, "sampler.foreground_rows.of") : batch;
  if (rows.last() < 0 || rows.last() > of) {
    refuse("sampler.foreground_rows.last", fmt::format("is {}; give a number from 0 to {}", rows.last(), of));
  }
  spec.foreground_rows = {rows.last(), of};
  spec.foreground = static_cast<double>(rows.last()) / static_cast<double>(of);
}

void add_background(const v1::Sampler& sampler, const std::vector<SourceSpec>& sources, SamplerSpec& spec) {
  std::set<Label> labels;
  for (const std::string& text : sampler.background()) labels.insert(label_from(text, "sampler.background"));
  if (labels.size() > TargetSpec::kMaxClasses) refuse("sampler.background", "has over 255 labels; give fewer");
  spec.background.assign(labels.begin(), labels.end());
  if (sampler.background_mask().empty()) return;
  if (labels.empty()) refuse("sampler.background_mask", "narrows background; give that too, as in background: 0");
  spec.background_mask = source_number(sources, sampler.background_mask(), "sampler.background_mask");
}

void add_min_share(const v1::Sampler& sampler, SamplerSpec& spec) {
  const std::string key = "sampler.min_share";
  spec.min_share = sampler.min_share();
  if (!(spec.min_share > 0 && spec.min_share <= 1)) {
    refuse(key, fmt::format("is {}; give a share above 0 and up to 1", spec.min_share));
  }
  if (spec.by_instance) refuse(key, "draws windows and not instances; remove it or by");
  if (spec.classes.size() + spec.class_sets.size() > 1) {
    refuse(key, "goes with one class; join its labels, as in classes: {1+2: 1}");
  }
  const int64_t voxels = checked_product(spec.window);
  if (voxels < 0 || voxels > UINT32_MAX) refuse(key, "is for windows of under 2^32 voxels; lower sampler.size");
}

void add_targets(const v1::Sampler& sampler, const JobSpec& job, SamplerSpec& spec) {
  spec.source = source_number(job.catalog.sources, sampler.source(), "sampler.source");
  if (spec.traits().target == SamplerTraits::Target::kWeights) return;
  spec.by_instance = sampler.by() == "instance";
  if (spec.by_instance && !sampler.classes().empty()) {
    refuse("sampler.by", "instance makes a class of each label; remove it or classes");
  }
  add_foreground(sampler, job.batch, spec);
  add_classes(sampler, spec);
  add_background(sampler, job.catalog.sources, spec);
  if (sampler.has_min_share()) add_min_share(sampler, spec);
}

void add_points(const v1::Sampler& sampler, SamplerSpec& spec) {
  if (sampler.path().empty()) refuse("sampler.path", "missing; name the CSV file of points");
  spec.path = checked_path(sampler.path(), "sampler.path");
  spec.space = space_named(sampler.space());
  spec.coordinates.assign(sampler.coordinates().begin(), sampler.coordinates().end());
  if (!spec.coordinates.empty() && std::ssize(spec.coordinates) != spec.window.rank()) {
    refuse("sampler.coordinates", fmt::format("name a column for each of {} axes, {}", spec.window.rank(),
                                              spec.space == Space::kVoxels ? "slowest first" : "x first"));
  }
}

void apply_shard(const v1::StreamSpec& stream, SamplerSpec& spec) {
  const v1::Sampler& sampler = stream.sampler();
  if (!stream.shard().empty() && !sampler.shard().empty()) refuse("shard", "is also under sampler; remove one");
  const std::string shard = stream.shard() + sampler.shard();
  if (shard == "none") spec.shard = Shard::kNone;
  if (shard.empty() || shard == "none") return;
  spec.shard = shard == "block" ? Shard::kBlock : Shard::kSubject;
  if (!(shard == "block" ? spec.traits().tiles : spec.traits().shards)) {
    refuse("shard", fmt::format("{} does not go with sampler kind {}; remove it, or use grid", shard, spec.kind));
  }
  if (sampler.shuffle() || sampler.has_locality())
    refuse("shard", "keeps samples in order; remove shuffle and locality");
  if (spec.max_voxels > 0) refuse("shard", shard + " does not go with max_voxels; remove one");
  spec.shuffle = false;
}

}  // namespace

SamplerSpec sampler_from(const v1::StreamSpec& stream, const JobSpec& job) {
  const v1::Sampler& sampler = stream.sampler();
  const int rank = job.catalog.spatial_rank;
  check_keys(sampler);
  SamplerSpec spec{sampler.kind(), window_from(sampler, job.fields, rank), Coords::filled(rank, 1)};
  spec.overlap = overlap_from(sampler.overlap(), spec.window);
  if (sampler.stride_size() == 1) {
    spec.stride = Coords::filled(rank, in_range(sampler.stride(0), kMaxLength, "sampler.stride"));
  }
  if (sampler.stride_size() > 1) spec.stride = lengths(sampler.stride(), rank, "sampler.stride");
  spec.shuffle = !sampler.has_shuffle() || sampler.shuffle();
  const bool targeted = spec.traits().target != SamplerTraits::Target::kNone;
  if (spec.traits().is_random) {
    if (!sampler.has_samples()) refuse("sampler.samples", "missing; give the number of samples in an epoch");
    spec.samples = in_range(sampler.samples(), kMaxCount, "sampler.samples");
  }
  if (targeted) add_targets(sampler, job, spec);
  add_overhang(sampler, spec);
  if (spec.traits().has_points) add_points(sampler, spec);
  spec.packed = sampler.collate() == "packed";
  if (sampler.has_max_voxels()) spec.max_voxels = in_range(sampler.max_voxels(), kMaxCount, "sampler.max_voxels");
  spec.max_rows = stream.has_batch() ? job.batch : kMaxBatch;
  if (!sampler.mask().empty()) spec.mask = source_number(job.catalog.sources, sampler.mask(), "sampler.mask");
  if (sampler.has_locality()) spec.locality = locality_from(sampler, rank);
  spec.outside = box_from(sampler.outside(), rank, "sampler.outside");
  apply_shard(stream, spec);
  return spec;
}

}  // namespace patchfeed
