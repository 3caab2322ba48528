#include "recipe/composer.h"
#include "kernels/morphology.h"

#include <bit>
#include <cmath>
#include <cstring>

namespace patchfeed {
namespace {

MutableView channel_of(const MutableView& view, int64_t channel) {
  if (view.data == nullptr) return {};
  return {view.data + channel * view.strides[0], Box::whole(without_first(view.box.size)), without_first(view.strides)};
}

FieldTarget channel_of(const FieldTarget& target, int64_t channel) {
  return {channel_of(target.values, channel), channel_of(target.inside, channel)};
}

std::span<float> floats_of(const MutableView& dense) {
  return {reinterpret_cast<float*>(dense.data), static_cast<size_t>(dense.box.size.product())};
}

template <size_t kSize>
void put_where_outside(std::span<const float> values, uint64_t element, std::byte* out) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) std::memcpy(out + i * kSize, &element, kSize);
  }
}

}  // namespace

Composer::Composer(const Catalog& catalog, const JobSpec& spec, const Field& field, const Sample& sample,
                   const Augmentation& augmentation)
    : field_(field),
      subject_(*sample.opened),
      subject_number_(sample.subject),
      augmentation_(augmentation),
      framing_(catalog.spec(), spec.sampler, field, sample, augmentation) {}

Resampling Composer::resampling(const SourceArray& array) const {
  return {framing_, field_, array, field_.spec.interpolation, field_.spec.pad};
}

std::optional<Resampling> Composer::mask_resampling() const {
  const std::optional<size_t> mask = field_.normalizer ? field_.normalizer->patch_mask() : std::nullopt;
  if (!mask) return std::nullopt;
  return Resampling(framing_, field_, subject_.sources[*mask].arrays.front(), Interpolation::kNearest, field_.spec.pad);
}

std::optional<Resampling> Composer::blanking() const {
  if (!field_.spec.mask || subject_.sources[*field_.spec.mask].is_absent) return std::nullopt;
  const SourceArray& mask = subject_.sources[*field_.spec.mask].arrays.front();
  return Resampling(framing_, field_, mask, Interpolation::kVote, field_.spec.pad);
}

std::byte* Composer::blanking_flags(const Workspace& workspace) const {
  return workspace.mask.last(field_.voxels).data();
}

void Composer::perturb(const MutableView& labels, const Workspace& workspace) const {
  augmentation_.change_labels({labels.data, size_of(field_.dtype), labels.box.size,
                               element_of(field_.dtype, field_.spec.fill), std::as_writable_bytes(workspace.spare)});
}

void Composer::write(const FieldTarget& target, const Workspace& workspace, Reader& reader) const {
  if (target.values.box.empty()) return;
  if (source().is_absent) {
    fill(target.values, field_.dtype, field_.spec.fill);
    if (target.inside.data != nullptr) fill(target.inside, DType::kBool, 0);
    return;
  }
  if (const std::optional<Resampling> mask = blanking()) {
    const Box all = Box::whole(framing_.footprint.size);
    mask->write({0, DType::kBool, mask->level().rules()}, {blanking_flags(workspace), all, c_strides(all.size, 1)},
                workspace, reader);
  }
  int64_t channel = 0;
  if (field_.changes_color) {
    std::array<MutableView, 3> colors;
    for (int c = 0; c < 3; ++c) colors[c] = read_floats(c, c, channel_of(target, c), workspace, reader);
    augmentation_.change_color({floats_of(colors[0]), floats_of(colors[1]), floats_of(colors[2])});
    for (; channel < 3; ++channel) compute(channel, colors[channel], channel_of(target, channel), workspace, reader);
  }
  for (; channel < field_.shape[0]; ++channel) {
    const FieldTarget own = channel_of(target, channel);
    if (field_.route == Field::Route::kCompute) {
      compute(channel, read_floats(channel, 0, own, workspace, reader), own, workspace, reader);
    } else {
      pick(channel, own, workspace, reader);
      if (field_.spec.is_perturbed) perturb(own.values, workspace);
    }
  }
}

void Composer::pick(int64_t channel, const FieldTarget& target, const Workspace& workspace, Reader& reader) const {
  const Resampling own = resampling(source().holding(channel));
  ValueRules rules = own.level().field_rules(field_.dtype, field_.spec.fill);
  if (framing_.is_mirrored) rules.remap = field_.mirrored_remap;
  own.write({channel, field_.dtype, rules, field_.is_label}, target.values, workspace, reader);
  if (target.inside.data != nullptr) find_inside(channel, target.inside, workspace, reader);
}

void Composer::find_inside(int64_t channel, const MutableView& out, const Workspace& workspace, Reader& reader) const {
  // A computed field's own NaNs say where its nodata is.
  const bool is_computed = field_.route == Field::Route::kCompute;
  const SourceArray& array = source().holding(channel);
  const bool reads = !is_computed && array.rules().nodata;
  const Resampling own(framing_, field_, array, reads ? field_.spec.interpolation : Interpolation::kNearest,
                       Pad::kConstant);
  const ValueRules rules{.nodata = reads ? own.level().rules().nodata : std::nullopt, .otherwise = 1};
  own.write({channel, DType::kBool, rules}, out, workspace, reader);
}

MutableView Composer::read_floats(int64_t channel, int64_t slot, const FieldTarget& target, const Workspace& workspace,
                                  Reader& reader) const {
  const Box all = Box::whole(framing_.footprint.size);
  MutableView work{target.values.data, all, c_strides(all.size, sizeof(float))};
  if (field_.dtype != DType::kFloat32 || target.values.strides != work.strides) {
    work.data = reinterpret_cast<std::byte*>(workspace.work.data() + slot * field_.voxels);
  }
  const Resampling own = resampling(source().holding(channel));
  own.write({channel, DType::kFloat32, own.level().computed_rules(field_.dtype)}, work, workspace, reader);
  return work;
}

void Composer::compute(int64_t channel, const MutableView& work, const FieldTarget& target, const Workspace& workspace,
                       Reader& reader) const {
  const std::span<float> values = floats_of(work);
  if (field_.normalizer) {
    const std::optional<Resampling> mask = mask_resampling();
    if (mask) {
      mask->write({0, DType::kBool, mask->level().rules()},
                  {workspace.mask.data(), work.box, c_strides(work.box.size, 1)}, workspace, reader);
    }
    field_.normalizer->apply(subject_number_, channel, values, mask ? workspace.mask.data() : nullptr, workspace.spare);
  }
  if (target.inside.data != nullptr) find_inside(channel, target.inside, workspace, reader);
  if (field_.changes_intensity) {
    if (field_.spec.fills_first) fill_first(work, target.inside);
    augmentation_.change_intensity(framing_.window, values, work.box.size, field_.spec.source, channel,
                                   workspace.spare);
  }
  const std::vector<int64_t>& masked = field_.spec.masked_channels;
  if ((masked.empty() || std::ranges::count(masked, channel) > 0) && blanking()) {
    const std::byte* const flags = blanking_flags(workspace);
    const auto fill = static_cast<float>(field_.spec.fill);
    for (size_t i = 0; i < values.size(); ++i) values[i] = flags[i] == std::byte{0} ? fill : values[i];
  }
  finish(work, target);
}

// Once the NaNs are gone, finish() cannot tell what was outside, so `inside` learns it here.
void Composer::fill_first(const MutableView& work, const MutableView& inside) const {
  const Coords& size = work.box.size;
  if (inside.data != nullptr) {
    for_each_tile(work.box, slab_shape(size, size[size.rank() - 1]),
                  [&](const Box& row) { put_where_outside<1>(floats_of(work.slice(row)), 0, inside.at(row.start)); });
  }
  const auto fill = static_cast<float>(field_.spec.fill);
  for (float& value : floats_of(work)) value = std::isnan(value) ? fill : value;
}

// Converts to the field's dtype and puts in the fill, a cache-sized run at a time.
void Composer::finish(const MutableView& work, const FieldTarget& target) const {
  constexpr int64_t kRun = 4096;
  constexpr std::array kBySize{put_where_outside<1>, put_where_outside<2>, put_where_outside<4>, put_where_outside<8>};
  const int64_t element_size = size_of(field_.dtype);
  const auto put_fill = kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  const uint64_t fill = element_of(field_.dtype, field_.spec.fill);
  const Converter converter({DType::kFloat32}, field_.dtype, false);
  const Coords& size = work.box.size;
  const bool dense = target.values.strides == c_strides(size, element_size);
  for_each_tile(work.box, slab_shape(size, dense ? kRun : std::min(kRun, size[size.rank() - 1])), [&](const Box& run) {
    const MutableView from = work.slice(run);
    const MutableView to = target.values.slice(run);
    if (from.data != to.data) (void)converter.copy({from.data, run, from.strides}, to);
    const std::span values(reinterpret_cast<const float*>(from.data), run.size.product());
    if (!float_kernels().any_outside(values)) return;
    if (target.inside.data != nullptr) put_where_outside<1>(values, 0, target.inside.at(run.start));
    put_fill(values, fill, to.data);
  });
}

void Composer::list_reads(ReadVisitor visit) const {
  if (source().is_absent) return;
  for (const SourceArray& array : source().arrays) resampling(array).list_reads(visit);
  if (const std::optional<Resampling> mask = mask_resampling()) mask->list_reads(visit);
  if (const std::optional<Resampling> mask = blanking()) mask->list_reads(visit);
}

}  // namespace patchfeed
