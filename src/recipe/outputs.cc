#include "recipe/outputs.h"

#include "base/error.h"
#include "recipe/outputs/output.h"

namespace patchfeed {
namespace {

// In the order that they write, so whatever writes the field's own tensor comes first.
constexpr std::array kMakers{make_one_hot,      make_regions,      make_boundaries,  make_affinities,  make_renumbering,
                             make_plain_labels, make_downsampling, make_label_boxes, make_table_boxes, make_landmarks};

// Only the data may say whether a source is a label.
void check_source(const Field& field, const OutputSpec& spec, const Catalog& catalog) {
  std::string key = spec.target;
  if (key.empty() && spec.boxes_labels()) key = "boxes";
  if (key.empty() && !spec.downsample.empty()) key = "downsample";
  if (!key.empty() && !field.is_label) {
    fail(ErrorCode::kSpec, "fields.{}.{}: is made from labels; remove it, {}or give sources.{} kind: label",
         field.spec.name, key, key == "boxes" ? "give it the path of a table, " : "", field.source_name);
  }
  if (is_staged(field))
    catalog.require_one_channel(field.spec.source, fmt::format("fields.{}.{}", field.spec.name, key));
}

// An integer dtype for a patch in scratch. Narrow labels take less time to resample and to compare.
DType staged_dtype(const Field& field, const Catalog& catalog) {
  const size_t source = field.spec.source;
  const DType own = has_target(field.spec)
                        ? catalog.first().sources[source].arrays.front().volume().info().encoding.value_dtype()
                        : field.dtype;
  const auto fits = [&](const Relabel& one) { return element_of_label(own, one.to).has_value(); };
  const bool suits = (kind_of(own) == 'i' || kind_of(own) == 'u') && can_hold(own, field.spec.fill) &&
                     !(has_target(field.spec) && catalog.first_of_another_dtype(source)) &&
                     std::ranges::all_of(catalog.spec().sources[source].remap, fits) &&
                     std::ranges::all_of(field.spec.swap, fits);
  if (suits) return own;
  if (can_hold(DType::kInt64, field.spec.fill)) return DType::kInt64;
  fail(ErrorCode::kSpec, "fields.{}.fill: is no label; give a whole number", field.spec.name);
}

int64_t staged_bytes(const Field& field) {
  return is_staged(field) ? round_up(field.voxels * size_of(field.dtype), 64) : 0;
}

}  // namespace

bool is_staged(const Field& field) {
  return has_target(field.spec) || (field.spec.outputs && field.spec.outputs->boxes_labels()) ||
         (field.spec.is_perturbed && field.is_label && field.shape[0] == 1);
}

void serve_target(const OutputContext& context, int64_t channels, DType usual_dtype) {
  context.field.served_dtype = context.spec.dtype.value_or(usual_dtype);
  context.field.served_channels = channels;
  context.field.served_fill = 0;
}

Coords squeezed_like(const Field& field, const Coords& shape) {
  Coords kept;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!field.spec.squeeze || (axis == 0 ? field.served_channels : field.shape[axis]) > 1) kept.push_back(shape[axis]);
  }
  return kept;
}

Outputs::Outputs(Storage& storage, const Catalog& catalog, const JobSpec& job, std::vector<Field>& fields,
                 Reporter& reporter)
    : fields_(fields) {
  static const OutputSpec kNone;
  for (Field& field : fields) {
    const OutputSpec& spec = field.spec.outputs ? *field.spec.outputs : kNone;
    check_source(field, spec, catalog);
    field.served_dtype = field.dtype;
    field.served_channels = field.shape[0];
    field.served_fill = field.spec.fill;
    if (is_staged(field)) field.dtype = staged_dtype(field, catalog);
    OfField& own = of_fields_.emplace_back();
    for (const auto make : kMakers) {
      const std::shared_ptr<const Output> output = make({storage, catalog, job, field, spec, reporter});
      if (!output) continue;
      own.emplace_back(output, tensors_.size());
      for (RowTensor& tensor : output->tensors()) tensors_.push_back(std::move(tensor));
      scratch_bytes_ = std::max(scratch_bytes_, staged_bytes(field) + round_up(output->scratch_bytes(), 64));
    }
    // One thread then has the whole row.
    if (!own.empty() && field.route == Field::Route::kCopy) field.route = Field::Route::kPick;
  }
}

void Outputs::add_to(Digest& digest) const {
  for (size_t number = 0; number < fields_.size(); ++number) {
    const FieldSpec& field = fields_[number].spec;
    if (field.view != 0) digest.add(field.name + ".view").add(field.view);
    if (!field.outputs) continue;
    digest.add(field.name).add(name_of(fields_[number].served_dtype));
    if (const std::optional<Label>& ignore = field.outputs->ignore) digest.add(fmt::format("ignore {}", *ignore));
    for (const auto& [output, first_tensor] : of_fields_[number]) output->add_to(digest);
  }
}

void Outputs::write(size_t field, const Row& row, FunctionRef<void(const FieldTarget&)> compose) const {
  const Field& own = fields_[field];
  const Coords size = without_first(row.target.values.box.size);
  FieldTarget patch = row.target;
  if (is_staged(own)) {
    const Coords shape = prepend(1, size);
    patch.values = {row.scratch.data(), Box::whole(shape), c_strides(shape, size_of(own.dtype))};
  }
  compose(patch);
  for (const auto& [output, first_tensor] : of_fields_[field]) {
    output->write({row.sample, row.augmentation, patch.values.data, size, row.target.values,
                   row.addresses.subspan(first_tensor), row.scratch.subspan(staged_bytes(own))});
  }
}

}  // namespace patchfeed
