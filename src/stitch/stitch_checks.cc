#include "stitch/stitch_checks.h"

#include "base/error.h"
#include "base/text.h"
#include "stitch/source_paths.h"

namespace patchfeed {

void check_stream(const StitchPlan& plan) {
  if (!plan.warp.empty()) {
    fail(ErrorCode::kUsage,
         "augment: a Stitcher undoes flip and rot90, but not {}; remove that step, or the preset that has it, or "
         "stream a part such as val, which has no augmentation",
         plan.warp);
  }
  if (plan.scaled) {
    fail(ErrorCode::kUsage,
         "every field has a scale, so no prediction lies on the windows' voxels; use spacing in its place, which a "
         "Stitcher undoes");
  }
  if (plan.rows_split) {
    fail(ErrorCode::kUsage,
         "each rank has only some of a subject's windows; set sampler.shard to subject or block, "
         "or stitch on one rank, with rank 0 and world 1");
  }
  if (plan.drops_windows) {
    fail(ErrorCode::kUsage, "last_batch: drop would leave voxels uncovered; remove it, or use pad");
  }
  for (int axis = 0; axis < plan.shape.rank() && plan.is_shared(); ++axis) {
    if (plan.is_unchanged(axis) || plan.owned.size[axis] == plan.region.size[axis]) continue;
    fail(ErrorCode::kUsage,
         "subject {}: spacing or orientation changes its first axis, so ranks' slabs are not whole chunks of the "
         "source's grid; use shard: subject",
         plan.id);
  }
}

void check_spares_sources(const std::vector<StitchPlan>& plans, const std::string& out) {
  SourcePaths sources;
  for (const StitchPlan& plan : plans) {
    for (size_t i = 0; i < plan.source_files.size(); ++i)
      sources.add(plan.source_files[i], plan.source_arrays[i], plan.source_marks[i]);
  }
  for (const StitchPlan& plan : plans) {
    if (!plan.owned.empty()) sources.check_spared_by(with_id(out, plan.id));
  }
}

}  // namespace patchfeed
