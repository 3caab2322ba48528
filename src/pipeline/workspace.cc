#include "pipeline/workspace.h"

#include "core/error.h"
#include "transform/displacement.h"

namespace patchfeed {
namespace {

// In bytes.
struct Sizes {
  int64_t block = 0;
  int64_t controls = 0;
  int64_t work = 0;
  int64_t spare = 0;
  int64_t mask = 0;
};

void grow(int64_t& size, int64_t bytes) { size = std::max(size, round_up(bytes, 64)); }

void make_room(const Field& field, const JobSpec& spec, Sizes& sizes) {
  constexpr int64_t kFloat = sizeof(float);
  const bool computed = field.route == Field::Route::kCompute;
  if (field.capacity > 0) grow(sizes.block, (field.capacity + 1) * (computed ? kFloat : size_of(field.dtype)));
  for (const AugmentStep& step : spec.augment) {
    if (step.filters() && field.changes_intensity) grow(sizes.spare, field.voxels * kFloat);
    if (step.kind != AugmentStep::Kind::kElastic || field.is_companion) continue;
    Point extent{};
    for (int axis = 0; axis + 1 < field.shape.rank(); ++axis) {
      extent[axis] =
          static_cast<double>(field.shape[axis + 1]) * (field.spec.scale.empty() ? 1 : field.spec.scale[axis]);
    }
    grow(sizes.controls, Displacement::control_count(extent, field.shape.rank() - 1, step.spacing) * kFloat);
  }
  // A dense float32 field is worked out where it lies in the batch.
  const bool dense = !field.is_whole() || spec.sampler.packed;
  if (computed && (field.dtype != DType::kFloat32 || !dense)) grow(sizes.work, field.voxels * kFloat);
  if (field.normalizer && field.normalizer->selects()) grow(sizes.spare, field.voxels * kFloat);
  if (field.normalizer && field.normalizer->patch_mask()) grow(sizes.mask, field.voxels);
}

}  // namespace

WorkspacePool::WorkspacePool(Budget& budget, const std::vector<Field>& fields, const JobSpec& spec, int threads) {
  Sizes sizes;
  for (const Field& field : fields) make_room(field, spec, sizes);
  const int64_t bytes =
      checked_product({threads}, sizes.block + sizes.controls + sizes.work + sizes.spare + sizes.mask);
  if (bytes != 0) {
    share_ = budget.reserve(bytes < 0 ? kMaxCount : bytes, fmt::format("transforming fields on {} threads", threads),
                            "raise --memory, or lower --threads or the fields' size");
    memory_ = Mapping::anonymous(bytes);
  }
  std::span<std::byte> rest = memory_.bytes();
  const auto cut = [&](int64_t size) { return std::exchange(rest, rest.subspan(size)).first(size); };
  const auto floats = [&](int64_t size) {
    return std::span(reinterpret_cast<float*>(cut(size).data()), size / sizeof(float));
  };
  all_.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    all_.push_back(
        {{cut(sizes.block).data(), floats(sizes.controls)}, floats(sizes.work), floats(sizes.spare), cut(sizes.mask)});
    free_.push_back(&all_.back());
  }
}

WorkspacePool::Lease WorkspacePool::take() const {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) fail(ErrorCode::kInternal, "more threads fill batches than the stream reserved memory for");
  const Workspace* workspace = free_.back();
  free_.pop_back();
  return {workspace, [this](const Workspace* returned) {
            const std::lock_guard returning(mutex_);
            free_.push_back(returned);
          }};
}

}  // namespace patchfeed
