#include "recipe/composer.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/displacement.h"

namespace patchfeed {
namespace {

// From a box's centre voxel to its middle.
double to_middle(int64_t length) { return length % 2 == 0 ? -0.5 : 0; }

Footprint footprint_of(const Catalog& catalog, const JobSpec& spec, const Field& field, const Sample& sample,
                       const Augmentation& augmentation) {
  const Subject& subject = *sample.opened;
  const SourceArray& array = subject.sources[field.spec.source].arrays.front();
  Footprint footprint{.region = catalog.region(subject, field.spec.source),
                      .shape = array.spatial_shape(),
                      .stored = array.stored_shape(),
                      .pad = field.spec.pad};
  footprint.size = field.is_whole() ? footprint.region.size : field.spec.size;
  const Coords& window = field.is_whole() ? footprint.size : spec.sampler.window;
  const Coords center = field.is_whole() ? center_of(footprint.region) : sample.center;
  if (!field.is_companion) footprint.warp = augmentation.warp(window);
  const bool holds_center = spec.sampler.draws_voxels();
  const Point drift = holds_center ? displacement_at_pivot(footprint.warp, footprint.rank()) : Point{};
  for (int axis = 0; axis < footprint.rank(); ++axis) {
    const int64_t length = footprint.size[axis];
    const double to_pivot = holds_center ? 0 : to_middle(window[axis]);
    footprint.pivot[axis] = static_cast<double>(center[axis]) + to_pivot - drift[axis];
    footprint.step[axis] = field.spec.scale.empty() || length == 1 ? 1 : field.spec.scale[axis];
    footprint.first[axis] = to_middle(length) - to_pivot - footprint.step[axis] * static_cast<double>(length - 1) / 2;
  }
  return footprint;
}

MutableView channel_of(const MutableView& view, int64_t channel) {
  if (view.data == nullptr) return {};
  const auto spatial = [](const Coords& all) { return Coords(std::span(all.begin() + 1, all.end())); };
  return {view.data + channel * view.strides[0], Box::whole(spatial(view.box.size)), spatial(view.strides)};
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
      footprint_(footprint_of(catalog, spec, field, sample, augmentation)) {}

void Composer::write(const FieldTarget& target, const Workspace& workspace, Reader& reader) const {
  for (int64_t channel = 0; channel < field_.shape[0]; ++channel) {
    const FieldTarget own{channel_of(target.values, channel), channel_of(target.inside, channel)};
    if (field_.route == Field::Route::kCompute) {
      compute(channel, own, workspace, reader);
      continue;
    }
    const SourceArray& array = subject_.sources[field_.spec.source].holding(channel);
    const ValueRules rules = array.field_rules(field_.dtype, field_.spec.fill);
    sample({array, channel, field_.dtype, rules, field_.is_label}, own.values, workspace, reader);
    if (own.inside.data != nullptr) find_inside(channel, own.inside, workspace, reader);
  }
}

void Composer::find_inside(int64_t channel, const MutableView& out, const Workspace& workspace, Reader& reader) const {
  const SourceArray& array = subject_.sources[field_.spec.source].holding(channel);
  sample({array, channel, DType::kBool, {.nodata = array.rules().nodata, .otherwise = 1}}, out, workspace, reader,
         true);
}

void Composer::sample(const Input& input, const MutableView& out, const Workspace& workspace, Reader& reader,
                      bool never_pads) const {
  Footprint footprint = footprint_;
  if (never_pads) footprint.pad = Pad::kConstant;
  const Resampler resampler(footprint, field_.capacity);
  const ValueMap map(input.array.volume().info().encoding, input.dtype, input.must_be_exact, input.rules);
  const auto copy = [&](const View& from, const MutableView& to) {
    if (map.copy(from, to)) return true;
    fail_inexact(field_, input.array);
  };
  const auto place = [&](const Placement& placement, Reader& through) {
    placement.fill_outside(input.dtype, input.rules.missing);
    // Where every voxel gives the same, there is nothing to read.
    if (input.rules.otherwise && !input.rules.nodata) return placement.fill_inside(input.dtype, *input.rules.otherwise);
    input.array.read(placement.needed(), through, [&](const View& piece) { (void)placement.place_with(piece, copy); });
  };
  // A reader serves one thread, so each helper copies this one, which nobody uses.
  const Reader model = reader;
  if (const std::optional<MutableView> window = resampler.as_window(out)) {
    const int64_t planes = window->box.size[0];
    return split_range(planes, window->box.size.product() / planes, [&](int64_t first, int64_t end) {
      Box slab = window->box;
      slab.start[0] += first;
      slab.size[0] = end - first;
      Reader own = model;
      place(
          {in_channel(input.channel, window->slice(slab)), in_channel(input.channel, footprint.region), footprint.pad},
          end - first == planes ? reader : own);
    });
  }
  split_work(useful_pieces(out.box.size.product()), true, [&](Claims& tiles, std::span<std::byte> scratch) {
    Reader own = model;
    Resampler::Workspace room = scratch.empty() ? workspace.resampler : workspace.resampler_in(scratch);
    room.tiles = &tiles;
    const auto load = [&](const MutableView& block) {
      place({in_channel(input.channel, block), in_channel(input.channel, block.box), Pad::kConstant},
            scratch.empty() ? reader : own);
    };
    if (input.interpolated) return resampler.interpolate(out, room, load);
    resampler.pick(out, size_of(input.dtype), element_of(input.dtype, input.rules.missing), room, load);
  });
}

void Composer::compute(int64_t channel, const FieldTarget& target, const Workspace& workspace, Reader& reader) const {
  const Box all = Box::whole(footprint_.size);
  MutableView work{reinterpret_cast<std::byte*>(workspace.work.data()), all, c_strides(all.size, sizeof(float))};
  if (field_.dtype == DType::kFloat32 && target.values.strides == work.strides) work.data = target.values.data;
  const std::span values(reinterpret_cast<float*>(work.data), all.size.product());

  const SourceArray& array = subject_.sources[field_.spec.source].holding(channel);
  const ValueRules rules = array.computed_rules(field_.dtype);
  sample({array, channel, DType::kFloat32, rules, false, true}, work, workspace, reader);
  if (field_.normalizer) {
    const std::optional<size_t> mask = field_.normalizer->patch_mask();
    if (mask) {
      const SourceArray& flags = subject_.sources[*mask].arrays.front();
      sample({flags, 0, DType::kBool, flags.rules()}, {workspace.mask.data(), all, c_strides(all.size, 1)}, workspace,
             reader);
    }
    field_.normalizer->apply(subject_number_, channel, values, mask ? workspace.mask.data() : nullptr, workspace.spare);
  }
  if (field_.changes_intensity) {
    augmentation_.change_intensity(values, all.size, field_.spec.source, channel, workspace.spare);
  }
  if (target.inside.data != nullptr) find_inside(channel, target.inside, workspace, reader);
  finish(work, target);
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
  const auto announce = [&](const Box& voxels) {
    const Box box{prepend(0, voxels.start), prepend(field_.shape[0], voxels.size)};
    for (const SourceArray& array : subject_.sources[field_.spec.source].arrays) array.list_reads(box, visit);
  };
  const Resampler resampler(footprint_, field_.capacity);
  const std::optional<MutableView> window =
      resampler.as_window({nullptr, Box::whole(footprint_.size), footprint_.size});
  if (window) return announce(Placement(*window, footprint_.region, footprint_.pad).needed());
  resampler.for_each_block(announce);
}

}  // namespace patchfeed
