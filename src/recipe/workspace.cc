#include "recipe/workspace.h"

#include "kernels/displacement.h"
#include "recipe/steps/step.h"

namespace patchfeed {
namespace {

void grow(int64_t& size, int64_t bytes) { size = std::max(size, round_up(bytes, 64)); }

}  // namespace

void WorkspaceLayout::make_room(const Field& field, const JobSpec& spec) {
  constexpr int64_t kFloat = sizeof(float);
  const bool computed = field.route == Field::Route::kCompute;
  const int64_t elements = Resampler::block_elements(field.capacity, order_of(field.spec.interpolation));
  if (field.capacity > 0) grow(block_, elements * (computed ? kFloat : size_of(field.dtype)));
  for (const AugmentStep& step : spec.augment) {
    if (step.type->filters && field.changes_intensity) grow(spare_, field.voxels * kFloat);
    if (step.type->key != "elastic" || field.is_companion) continue;
    Point extent{};
    for (int axis = 0; axis + 1 < field.shape.rank(); ++axis) {
      extent[axis] =
          static_cast<double>(field.shape[axis + 1]) * (field.spec.scale.empty() ? 1 : field.spec.scale[axis]);
    }
    grow(controls_, Displacement::control_count(extent, field.shape.rank() - 1, step.spacing) * kFloat);
  }
  // A dense float32 field is worked out where it lies in the batch.
  const bool dense = !field.is_whole() || spec.sampler.packed;
  if (computed && (field.dtype != DType::kFloat32 || !dense)) {
    grow(work_, field.voxels * kFloat * (field.changes_color ? 3 : 1));
  }
  if (field.normalizer && field.normalizer->selects()) grow(spare_, field.voxels * kFloat);
  if (field.spec.is_perturbed) grow(spare_, field.voxels * kFloat);
  const int masks = (field.normalizer && field.normalizer->patch_mask() ? 1 : 0) + (field.spec.mask ? 1 : 0);
  grow(mask_, field.voxels * masks);
}

WorkspaceLayout::WorkspaceLayout(const std::vector<Field>& fields, const JobSpec& spec) {
  for (const Field& field : fields) make_room(field, spec);
}

Workspace WorkspaceLayout::place_in(std::span<std::byte> scratch) const {
  const auto cut = [&](int64_t size) { return std::exchange(scratch, scratch.subspan(size)).first(size); };
  const auto floats = [&](int64_t size) {
    return std::span(reinterpret_cast<float*>(cut(size).data()), size / sizeof(float));
  };
  return {{cut(block_).data(), floats(controls_)}, floats(work_), floats(spare_), cut(mask_)};
}

}  // namespace patchfeed
