#include "spec/job_from_spec.h"

#include <map>

#include "base/number.h"
#include "base/url.h"
#include "kernels/float_kernels.h"
#include "spec/keys.h"
#include "spec/output_keys.h"
#include "spec/parts.h"
#include "spec/schema.h"
#include "wire/messages.h"

namespace patchfeed {
namespace {

constexpr int64_t kMaxWorld = int64_t{1} << 24;
constexpr const char* kSizeRemedy = "give the voxels on each of 1 to 4 spatial axes, as in [64, 64, 64]";

void check_field_name(const std::string& name) {
  if (!is_field_name(name)) {
    refuse("fields." + name, "a name is a letter, then letters, digits or _, 128 at most; rename the field");
  }
  if (name == "subject" || name == "center" || name == "index" || name == "valid") {
    refuse("fields." + name, "every batch has a tensor of this name already; rename the field");
  }
}

// 0 where the data decides.
int rank_from(const v1::StreamSpec& spec, const std::vector<std::string>& fields) {
  if (spec.sampler().kind() == "whole") return 0;
  for (const std::string& name : fields) {
    const int axes = spec.fields().at(name).size_size();
    if (axes > kMaxSpatialRank) refuse("fields." + name + ".size", kSizeRemedy);
    if (axes > 0) return axes;
  }
  refuse("fields." + fields.front() + ".size", kSizeRemedy);
}

std::vector<double> scale_from(const Reals& given, int rank, const std::string& key) {
  if (given.empty()) return {};
  if (rank == 0) refuse(key, "is for a field with a size; remove it, or use spacing");
  if (given.size() != 1 && given.size() != rank)
    refuse(key, fmt::format("give one number, or one for each of {} axes", rank));
  std::vector<double> scale(rank);
  for (int axis = 0; axis < rank; ++axis) scale[axis] = between(given[axis % given.size()], 1.0 / 1024, 1024, key);
  return std::ranges::count(scale, 1.0) == rank ? std::vector<double>() : scale;
}

ColumnSpec column_from(const std::string& name, const v1::Field& field) {
  v1::Field rest = field;
  rest.clear_column();
  rest.clear_dtype();
  if (rest.ByteSizeLong() > 0) refuse("fields." + name, "with column, only dtype applies; remove the other keys");
  return {name, field.column(), dtype_named(field.dtype()).value_or(DType::kFloat64)};
}

void check_normalize(const NormalizeSpec& spec, const JobSpec& job, const FieldSpec& field) {
  for (const NormalizeSpec& own : spec.channels) check_normalize(own, job, field);
  if (!spec.channels.empty()) return;
  const std::string key = "fields." + field.name;
  const SourceSpec& source = job.catalog.sources[field.source];
  const bool of_training = spec.over == NormalizeSpec::Over::kDataset && job.training;
  const std::vector<SourceSpec>& sources = (of_training ? *job.training : job.catalog).sources;
  if (!spec.mask.empty() && spec.file.empty()) source_number(sources, spec.mask, key + ".normalize.mask");
  if (!spec.measured.empty()) source_number(sources, spec.measured, key + ".normalize.from");
  if (source.is_companion && !spec.mask.empty()) refuse(key + ".normalize.mask", "no mask fits a companion; remove it");
  if (field.dtype && kind_of(*field.dtype) != 'f' && spec.kind != "clip" && spec.kind != "none") {
    refuse(key + ".dtype", "would round normalised values away; use a float dtype");
  }
}

Interpolation interpolation_named(const std::string& name) {
  if (name == "nearest") return Interpolation::kNearest;
  if (name == "linear") return Interpolation::kLinear;
  if (name == "cubic") return Interpolation::kCubic;
  return name == "vote" ? Interpolation::kVote : Interpolation::kAuto;
}

void add_spatial_keys(const v1::Field& field, const SourceSpec& source, FieldSpec& spec) {
  const std::string key = "fields." + spec.name;
  spec.interpolation = interpolation_named(field.interpolation());
  spec.geometry = field.geometry();
  spec.swap = swap_from(field.swap(), key + ".swap");
  if (source.is_companion && (spec.interpolation != Interpolation::kAuto || spec.geometry || !spec.swap.empty())) {
    refuse(key, "a companion has no place, and is served as it is stored; remove interpolation, geometry and swap");
  }
}

FieldSpec field_from(const std::string& name, const v1::Field& field, const JobSpec& job) {
  const CatalogSpec& catalog = job.catalog;
  const std::string key = "fields." + name;
  FieldSpec spec{
      name, source_number(catalog.sources, field.source(), key + ".source", true), {}, dtype_named(field.dtype())};
  const SourceSpec& source = catalog.sources[spec.source];
  if (source.is_companion || catalog.spatial_rank == 0) {
    if (!field.size().empty()) refuse(key + ".size", "this field holds a whole array; remove size");
    if (!field.pad().empty() && field.pad() != "constant")
      refuse(key + ".pad", "a whole array is padded with fill; remove pad");
  } else {
    if (field.size().empty()) refuse(key + ".size", kSizeRemedy);
    spec.size = lengths(field.size(), catalog.spatial_rank, key + ".size");
  }
  if (field.pad() == "edge") spec.pad = Pad::kEdge;
  if (field.pad() == "reflect") spec.pad = Pad::kReflect;
  spec.fill = field.fill();
  if (!field.exact_fill().empty()) spec.fill = static_cast<long double>(label_from(field.exact_fill(), key + ".fill"));
  if (spec.pad != Pad::kConstant && spec.fill != 0) refuse(key + ".fill", "is for pad: constant only; remove one");
  spec.squeeze = field.squeeze();
  spec.inside = field.inside();
  spec.scale = scale_from(field.scale(), spec.size.rank(), key + ".scale");
  add_spatial_keys(field, source, spec);
  spec.intensity = !field.has_intensity() || field.intensity();
  if (source.is_label && field.intensity()) refuse(key + ".intensity", "labels keep their values; remove it");
  if (field.has_normalize()) {
    check_normalize(spec.normalize.emplace(normalize_from(field.normalize(), key + ".normalize")), job, spec);
  }
  add_augment_keys(field, catalog, spec);
  add_outputs(field, source, spec);
  return spec;
}

}  // namespace

CatalogSpec catalog_of(const v1::StreamSpec& spec) {
  if (spec.sources().empty()) refuse("sources", "has 0 entries; give 1 to 256");
  return catalog_from(spec, rank_from(spec, sorted_names(spec.fields(), "fields")));
}

int64_t in_range(int64_t value, int64_t largest, const std::string& key) {
  if (value < 1 || value > largest) refuse(key, fmt::format("is {}; give a number from 1 to {}", value, largest));
  return value;
}

Coords lengths(const Numbers& numbers, int rank, const std::string& key) {
  if (numbers.size() != rank) {
    refuse(key, fmt::format("has {} axes, but the first field's size has {}; give all the same", numbers.size(), rank));
  }
  Coords coords;
  for (const int64_t number : numbers) coords.push_back(in_range(number, kMaxLength, key));
  return coords;
}

double between(double value, double low, double high, const std::string& key) {
  if (!(value >= low && value <= high))
    refuse(key, fmt::format("is {}; give a number from {} to {}", value, low, high));
  return value;
}

Label label_from(const std::string& text, const std::string& key) {
  if (const std::optional<int64_t> label = parse_number<int64_t>(text)) return *label;
  if (const std::optional<uint64_t> label = parse_number<uint64_t>(text)) return *label;
  refuse(key, fmt::format("'{}' is no label; give a whole number of at most 64 bits", text));
}

std::string checked_path(const std::string& path, const std::string& key) {
  if (is_url(path)) return without_secrets(path);
  if (!path.starts_with('/') && !path.starts_with("root://")) {
    refuse(key, fmt::format("'{}' is neither absolute nor under root://; give the whole path", path));
  }
  return path;
}

size_t source_number(const std::vector<SourceSpec>& sources, const std::string& name, const std::string& key,
                     bool any) {
  const auto found = std::ranges::find(sources, name, &SourceSpec::name);
  if (found == sources.end()) {
    std::vector<std::string> names(sources.size());
    std::ranges::transform(sources, names.begin(), &SourceSpec::name);
    refuse(key, fmt::format("{}; use one of {}", name.empty() ? "missing" : "there is no source '" + name + "'",
                            list_text(names)));
  }
  if (found->is_companion && !any)
    refuse(key, fmt::format("'{}' is a companion; use a source on the subject's grid", name));
  return found - sources.begin();
}

JobSpec job_from_spec(const v1::Open& open) {
  check_known(open);
  const v1::StreamSpec& whole = open.spec();
  const std::string part = chosen_part(open);
  const v1::StreamSpec spec = spec_of_part(whole, part);
  JobSpec job{.seed = spec.seed(),
              .rank = open.rank(),
              .world = open.world() == 0 ? 1 : open.world(),
              .part = part,
              .repeats_epoch = is_held_out(part)};
  if (job.rank < 0 || job.rank >= job.world || job.world > kMaxWorld) {
    fail(ErrorCode::kUsage, "rank {} of world {}: give a rank from 0 to world - 1", job.rank, job.world);
  }

  job.catalog = catalog_of(spec);
  add_training(whole, spec, job);
  for (const std::string& name : sorted_names(spec.fields(), "fields")) {
    check_field_name(name);
    const v1::Field& field = spec.fields().at(name);
    if (field.column().empty()) {
      job.fields.push_back(field_from(name, field, job));
    } else {
      job.columns.push_back(column_from(name, field));
    }
  }
  if (spec.has_batch()) job.batch = in_range(spec.batch(), kMaxBatch, "batch");
  job.sampler = sampler_from(spec, job);
  job.augment = augment_from(spec);
  add_views(job.augment, job.sampler);
  check_augment_keys(job);
  check_outputs(job);

  const bool in_step = job.world > 1 && job.sampler.shard == Shard::kRows;
  job.last_batch = in_step ? LastBatch::kPad : LastBatch::kShort;
  if (!spec.last_batch().empty()) job.last_batch = last_batch_named(spec.last_batch());
  if (job.last_batch == LastBatch::kShort && in_step) {
    refuse("last_batch", "short would give the ranks unequal steps; use pad or drop");
  }
  return job;
}

}  // namespace patchfeed
