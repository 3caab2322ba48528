#include "catalog/tally_index.h"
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

void add_targets(const v1::Sampler& sampler, const std::vector<SourceSpec>& sources, SamplerSpec& spec) {
  spec.source = source_number(sources, sampler.source(), "sampler.source");
  if (spec.traits().target == SamplerTraits::Target::kWeights) return;
  if (!sampler.has_foreground() && sampler.classes().empty()) {
    refuse("sampler.foreground",
           "missing; give the probability of a window on foreground, or classes: {value: weight}");
  }
  if (sampler.has_foreground()) spec.foreground = between(sampler.foreground(), 0, 1, "sampler.foreground");
  std::map<Label, double> classes;
  for (const auto& [label, weight] : sampler.classes()) {
    between(weight, 0, 1e15, "sampler.classes." + label);
    if (!classes.emplace(label_from(label, "sampler.classes"), weight).second) {
      refuse("sampler.classes", "has a label twice; remove one");
    }
  }
  std::erase_if(classes, [](const auto& entry) { return entry.second == 0; });
  if (classes.size() > TallySpec::kMaxClasses || (classes.empty() && !sampler.classes().empty())) {
    refuse("sampler.classes", "give 1 to 255 classes a weight above 0, or use foreground alone for all that is not 0");
  }
  spec.classes.assign(classes.begin(), classes.end());
}

void add_points(const v1::Sampler& sampler, SamplerSpec& spec) {
  if (sampler.path().empty()) refuse("sampler.path", "missing; name the CSV file of points");
  spec.path = checked_path(sampler.path(), "sampler.path");
  spec.coordinates.assign(sampler.coordinates().begin(), sampler.coordinates().end());
  if (!spec.coordinates.empty() && std::ssize(spec.coordinates) != spec.window.rank()) {
    refuse("sampler.coordinates", fmt::format("name a column for each of {} axes, slowest first", spec.window.rank()));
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
  if (targeted) add_targets(sampler, job.catalog.sources, spec);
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
