#include "recipe/field.h"

#include <bit>
#include <cmath>
#include <map>

#include "base/error.h"
#include "kernels/morphology.h"
#include "recipe/framing.h"
#include "recipe/outputs/output_spec.h"

namespace patchfeed {
namespace {

// Large enough to reach each row of a file only a few times, and small enough to stay in the processor's cache.
constexpr int64_t kUsualCapacity = int64_t{1} << 20;

int64_t bits_of(long double number) { return std::bit_cast<int64_t>(static_cast<double>(number)); }

DType common_dtype(const FieldSpec& field, const Catalog& catalog) {
  const Volume& first = catalog.first().sources[field.source].arrays.front().volume();
  const DType dtype = first.info().encoding.value_dtype();
  if (const std::optional<int64_t> number = catalog.first_of_another_dtype(field.source)) {
    const std::shared_ptr<const Subject> subject = catalog.open(*number);
    for (const SourceArray& array : subject->sources[field.source].arrays) {
      const DType other = array.volume().info().encoding.value_dtype();
      if (other == dtype) continue;
      fail(ErrorCode::kData, "{}: dtype {} differs from {} ({}); choose one with fields.{}.dtype",
           array.volume().name(), name_of(other), first.name(), name_of(dtype), field.name);
    }
  }
  return dtype;
}

void settle_dtype(Field& field, const Catalog& catalog) {
  const FieldSpec& spec = field.spec;
  // Outputs narrows the labels that a target is made from.
  field.dtype = spec.dtype.value_or(has_target(spec) ? DType::kInt64 : DType::kFloat32);
  field.digested_dtype = field.dtype;
  if (!spec.dtype && !spec.normalize && !has_target(spec)) {
    field.dtype = common_dtype(spec, catalog);
    const ArrayInfo& first = catalog.first().sources[spec.source].arrays.front().volume().info();
    field.digested_dtype = first.declared_dtype.value_or(field.dtype);
  }
  if (!can_hold(field.dtype, spec.fill)) {
    fail(ErrorCode::kSpec, "fields.{}.fill: {} cannot hold {}; choose another fill or dtype", spec.name,
         name_of(field.dtype), spec.fill);
  }
  const SourceSpec& source = catalog.spec().sources[spec.source];
  if (std::ranges::any_of(source.remap, [&](const Relabel& one) { return !element_of_label(field.dtype, one.to); })) {
    fail(ErrorCode::kSpec, "sources.{}.remap: gives a label that {} cannot hold; widen fields.{}.dtype", source.name,
         name_of(field.dtype), spec.name);
  }
}

void settle_shape(Field& field, const Catalog& catalog) {
  const size_t source = field.spec.source;
  Coords size = field.is_whole() ? catalog.region(catalog.first(), source).size : field.spec.size;
  field.voxels = checked_product(size);
  for (int64_t i = 0; field.is_whole() && i < catalog.size(); ++i) {
    const Coords own = catalog.region(i, source).size;
    field.voxels = std::max(field.voxels, own.product());
    for (int axis = 0; axis < size.rank(); ++axis) size[axis] = std::max(size[axis], own[axis]);
  }
  field.shape = prepend(catalog.first().sources[source].channels(), size);
  field.row_bytes = checked_product(field.shape, size_of(field.dtype));
  if (field.row_bytes < 0 || field.voxels > kMaxCount / 64) {
    fail(ErrorCode::kSpec, "fields.{}.size: too large for any memory; lower it", field.spec.name);
  }
  field.strides = c_strides(field.shape, size_of(field.dtype));
}

// The most voxels that the block of one output takes, with room to spare, however far an elastic warp reaches.
double largest_block(const Field& field, const AugmentSpec& steps, const Catalog& catalog) {
  double reach = 0;
  double stretch = 1;
  for (const AugmentStep& step : steps) {
    if (step.type->key == "elastic") reach = step.high * std::sqrt(catalog.spec().spatial_rank);
    if (step.interpolates()) stretch *= step.type->most_stretch(step);
  }
  const double margin = field.spec.interpolation == Interpolation::kCubic ? 2 * Resampler::kCubicMargin : 0;
  const bool is_placed = catalog.is_placed(field.spec.source);
  double needed = 0;
  for (int64_t i = 0; reach > 0 && i < catalog.size(); ++i) {
    const Coords shape = catalog.shape(i);
    double block = 1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const double density = is_placed ? catalog.most_density(field.spec.source) : catalog.density(i, axis);
      const double length = static_cast<double>(is_placed ? std::ranges::max(shape) : shape[axis]);
      block *= std::min(3 * reach * stretch * density + 6, length * density + 1) + margin;
    }
    needed = std::max(needed, block);
  }
  return needed;
}

int64_t capacity_for(const Field& field, const AugmentSpec& steps, const Catalog& catalog) {
  const double needed = largest_block(field, steps, catalog);
  if (needed > Resampler::kMaxCapacity) {
    fail(ErrorCode::kSpec, "augment.elastic.magnitude: reaches over too many stored voxels; lower it");
  }
  const Interpolation interpolation = field.spec.interpolation;
  int64_t usual = std::clamp(16 * field.voxels, kUsualCapacity / 16, kUsualCapacity);
  // It takes three blocks, and their margins are wide.
  if (interpolation == Interpolation::kCubic) usual = field.shape.rank() > 3 ? kUsualCapacity / 2 : kUsualCapacity / 8;
  // A small field may be made of many voxels.
  if ((interpolation == Interpolation::kAuto || interpolation == Interpolation::kVote) &&
      std::ranges::any_of(field.spec.scale, [](double scale) { return scale > 2; })) {
    usual = std::max(usual, kUsualCapacity / 2);
  }
  return std::max(static_cast<int64_t>(needed), usual);
}

bool is_resampled(const FieldSpec& field, const SourceSpec& source, const JobSpec& job) {
  return !source.is_companion && (!job.catalog.spacing.empty() || !field.scale.empty() ||
                                  std::ranges::any_of(job.augment, &AugmentStep::interpolates));
}

bool changes_intensity(const FieldSpec& field, const SourceSpec& source, const JobSpec& job) {
  return !source.is_companion && !source.is_label && field.intensity &&
         std::ranges::any_of(job.augment, &AugmentStep::changes_intensity);
}

void settle_route(Field& field, const JobSpec& job, const Catalog& catalog) {
  const FieldSpec& spec = field.spec;
  const SourceSpec& source = catalog.spec().sources[spec.source];
  field.changes_intensity = changes_intensity(spec, source, job);
  const bool is_placed = catalog.is_placed(spec.source);
  const bool resamples = is_placed || is_resampled(spec, source, job);
  const std::optional<size_t> mask = field.normalizer ? field.normalizer->patch_mask() : std::nullopt;
  const auto is_placed_mask = [&](std::optional<size_t> one) { return one && catalog.is_placed(*one); };
  if (resamples || is_placed_mask(mask) || is_placed_mask(spec.mask))
    field.capacity = capacity_for(field, job.augment, catalog);
  if (is_computed(spec, source, job) ||
      (is_placed && !field.is_label && spec.interpolation != Interpolation::kNearest)) {
    field.route = Field::Route::kCompute;
  } else if (resamples || field.is_whole() || spec.inside || field.is_optional || catalog.has_rules(spec.source) ||
             catalog.is_partial(spec.source) || spec.crop.rank() > 0 ||
             std::ranges::any_of(job.augment, &AugmentStep::is_spatial)) {
    field.route = Field::Route::kPick;
  }
}

// Only the data may say whether a source is a label.
void check_kind(const Field& field) {
  const FieldSpec& spec = field.spec;
  if (field.is_label && spec.normalize) {
    fail(ErrorCode::kSpec,
         "fields.{}.normalize: labels keep their values; remove it, use remap, or give sources.{} kind: image",
         spec.name, field.source_name);
  }
  if (field.is_label && (spec.interpolation == Interpolation::kLinear || spec.interpolation == Interpolation::kCubic)) {
    fail(ErrorCode::kSpec,
         "fields.{}.interpolation: would make up labels; use vote or nearest, or give sources.{} kind: image",
         spec.name, field.source_name);
  }
  if (!field.is_label && (spec.interpolation == Interpolation::kVote || !spec.swap.empty())) {
    fail(ErrorCode::kSpec, "fields.{}.{} is for labels; remove it, or give sources.{} kind: label", spec.name,
         spec.swap.empty() ? "interpolation: vote" : "swap:", field.source_name);
  }
}

void check_mask_and_perturb(const Field& field, const Catalog& catalog) {
  const FieldSpec& spec = field.spec;
  if (field.is_label && (spec.mask || spec.fills_first)) {
    fail(ErrorCode::kSpec, "fields.{}.{}: is for images; remove it, or give sources.{} kind: image", spec.name,
         spec.mask ? "mask" : "fill_first", field.source_name);
  }
  if (spec.mask) catalog.require_one_channel(*spec.mask, "fields." + spec.name + ".mask");
  if (std::ranges::any_of(spec.masked_channels, [&](int64_t channel) { return channel >= field.shape[0]; })) {
    fail(ErrorCode::kSpec, "fields.{}.mask.channels: the field has {}; give channels from 0 to {}", spec.name,
         field.shape[0], field.shape[0] - 1);
  }
  if (!spec.is_perturbed) return;
  if (!field.is_label) {
    fail(ErrorCode::kSpec, "fields.{}.perturb: is for labels; remove it, or give sources.{} kind: label", spec.name,
         field.source_name);
  }
  catalog.require_one_channel(spec.source, "fields." + spec.name + ".perturb");
  if (field.voxels > kMaxPerturbedVoxels) {
    fail(ErrorCode::kSpec, "fields.{}.perturb: takes patches of under 2^31 voxels; lower the size", spec.name);
  }
}

void settle_swap(Field& field, const SourceSpec& source) {
  if (field.spec.swap.empty()) return;
  std::map<Label, Label> swap;
  for (const Relabel& one : field.spec.swap) {
    swap[one.from] = one.to;
    if (element_of_label(field.dtype, one.to)) continue;
    fail(ErrorCode::kSpec, "fields.{}.swap: has a label that {} cannot hold; widen its dtype", field.spec.name,
         name_of(field.dtype));
  }
  std::map<Label, Label> both = swap;
  for (const Relabel& one : source.remap) both[one.from] = swap.contains(one.to) ? swap[one.to] : one.to;
  for (const auto& [from, to] : both) field.mirrored_remap.push_back({from, to});
}

void settle_colors(std::vector<Field>& fields, const AugmentSpec& steps, const Catalog& catalog) {
  const auto step = std::ranges::find_if(steps, &AugmentStep::changes_color);
  if (step == steps.end()) return;
  const bool assumes_bytes =
      std::ranges::any_of(steps, [](const AugmentStep& one) { return one.type->key == "stain" && one.white == 0; });
  for (Field& field : fields) {
    field.changes_color = field.changes_intensity && (field.shape[0] == 3 || field.shape[0] == 4);
    if (!field.changes_color || !assumes_bytes) continue;
    const Volume& first = catalog.first().sources[field.spec.source].arrays.front().volume();
    if (first.info().encoding.value_dtype() == DType::kUInt8 && !catalog.first_of_another_dtype(field.spec.source))
      continue;
    fail(ErrorCode::kSpec,
         "augment.stain.white: sources.{} is not all uint8; give the value of clear glass, such as 1 or 65535",
         field.source_name);
  }
  if (std::ranges::any_of(fields, &Field::changes_color)) return;
  fail(ErrorCode::kSpec,
       "augment.{}: no image field has 3 or 4 channels; remove the step, or pick red, green and blue with the source's "
       "channels or axes",
       step->type->key);
}

void add_augment_keys(const FieldSpec& field, const CatalogSpec& catalog, Digest& digest) {
  if (field.crop.rank() > 0) digest.add(field.name + ".crop").add(shape_text(field.crop));
  if (field.fills_first) digest.add(field.name + ".fill_first");
  if (field.is_perturbed) digest.add(field.name + ".perturb");
  if (!field.mask) return;
  digest.add(field.name + ".mask").add(catalog.sources[*field.mask].name);
  digest.add(std::as_bytes(std::span(field.masked_channels)));
}

}  // namespace

bool is_computed(const FieldSpec& field, const SourceSpec& source, const JobSpec& job) {
  const bool blends = field.interpolation != Interpolation::kNearest && is_resampled(field, source, job);
  return !source.is_label && (field.normalize || field.mask || blends || changes_intensity(field, source, job));
}

std::vector<Field> resolve_fields(Storage& storage, const JobSpec& job, const Catalog& catalog) {
  check_augment(job.augment, window_of(job.sampler, catalog.first()));
  std::vector<Field> fields;
  for (const FieldSpec& spec : job.fields) {
    const SourceSpec& source = catalog.spec().sources[spec.source];
    Field& field = fields.emplace_back(Field{spec, source.name});
    field.is_label = source.is_label;
    field.is_optional = source.is_optional;
    field.is_companion = source.is_companion;
    check_kind(field);
    settle_dtype(field, catalog);
    settle_shape(field, catalog);
    check_mask_and_perturb(field, catalog);
    settle_swap(field, source);
    if (spec.normalize) field.normalizer.emplace(storage, catalog, job, spec);
    settle_route(field, job, catalog);
  }
  settle_colors(fields, job.augment, catalog);
  return fields;
}

void fail_inexact(const Field& field, const SourceArray& array) {
  if (field.is_label) {
    fail(ErrorCode::kData,
         "{}: holds a label that {} cannot hold exactly; widen fields.{}.dtype, or fix fractional labels",
         array.volume().name(), name_of(field.dtype), field.spec.name);
  }
  fail(ErrorCode::kData, "{}: {}", array.volume().name(), rounding_fault(field.spec.name, field.source_name));
}

std::string rounding_fault(const std::string& field, const std::string& source) {
  return fmt::format(
      "holds integers that would be rounded to floats in fields.{}; give sources.{} kind: label if they are ids, or if "
      "they are intensities, kind: image and the field a float dtype",
      field, source);
}

// Saved state holds these two. A key that a later release adds may enter only where it departs from its default.
Digest fields_digest(const std::vector<Field>& fields, const CatalogSpec& catalog) {
  Digest digest;
  for (const Field& field : fields) {
    digest.add(field.spec.name).add(catalog.sources[field.spec.source].name).add(shape_text(field.spec.size));
    digest.add(name_of(field.digested_dtype)).add(static_cast<int64_t>(field.spec.pad));
    digest.add(bits_of(field.spec.fill)).add(field.spec.squeeze ? 1 : 0);
    if (field.spec.inside) digest.add("inside");
    if (field.spec.geometry) digest.add("geometry");
    if (!field.spec.scale.empty()) digest.add("scale").add(std::as_bytes(std::span(field.spec.scale)));
  }
  return digest;
}

Digest transforms_digest(const std::vector<Field>& fields, const JobSpec& spec) {
  Digest digest;
  const auto add_list = [&](const std::string& key, const auto& values) {
    if (!values.empty()) digest.add(key).add(std::as_bytes(std::span(values)));
  };
  if (!std::ranges::is_sorted(spec.catalog.transpose)) {
    digest.add("transpose");
    for (const int axis : spec.catalog.transpose) digest.add(axis);
  }
  add_list("orientation", spec.catalog.orientation);
  add_list("spacing", spec.catalog.spacing);
  for (const SourceSpec& source : spec.catalog.sources) {
    add_list(source.name + ".channels", source.channels);
    add_list(source.name + ".remap", source.remap);
    if (source.nodata) digest.add(source.name + ".nodata").add(bits_of(*source.nodata));
    if (!source.heeds_file_nodata) digest.add(source.name + ".nodata").add("none");
  }
  for (const Field& field : fields) {
    if (field.normalizer) digest.add(field.spec.name).add(field.normalizer->digest());
    if (!field.spec.intensity) digest.add(field.spec.name).add("no intensity");
    if (field.spec.interpolation != Interpolation::kAuto) {
      digest.add(field.spec.name + ".interpolation").add(static_cast<int64_t>(field.spec.interpolation));
    }
    add_list(field.spec.name + ".swap", field.spec.swap);
    add_augment_keys(field.spec, spec.catalog, digest);
  }
  if (!spec.augment.empty()) digest.add("augment").add(digest_of(spec.augment));
  return digest;
}

}  // namespace patchfeed
