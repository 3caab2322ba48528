#include "stitch/stitch_checks.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/volume.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const std::string& path) {
  std::error_code ignored;
  return fs::weakly_canonical(fs::absolute(path), ignored);
}

}  // namespace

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
  if (plan.is_shared() && (plan.grid.scale[0] != 1 || plan.grid.offset[0] != 0)) {
    fail(ErrorCode::kUsage,
         "subject {}: spacing or orientation changes its first axis, so ranks' slabs are not whole chunks of the "
         "source's grid; use shard: subject",
         plan.id);
  }
}

void check_spares_sources(const std::vector<StitchPlan>& plans, const std::string& out) {
  std::set<fs::path> sources;
  std::set<std::string> marks;  // for where the daemon sees the data under other paths
  for (const StitchPlan& plan : plans) {
    for (const std::string& file : plan.source_files) sources.insert(real_path(file));
    marks.insert(plan.source_marks.begin(), plan.source_marks.end());
  }
  marks.erase("");
  for (const StitchPlan& plan : plans) {
    if (plan.owned.empty()) continue;
    const fs::path path = real_path(ArrayName::parse(with_id(out, plan.id)).file);
    for (fs::path part = path; part.has_relative_path(); part = part.parent_path()) {
      if (sources.contains(part) || marks.contains(file_mark(part))) {
        fail(ErrorCode::kUsage, "{}: is source data; choose another name", part.string());
      }
    }
    if (const auto inner = sources.upper_bound(path);
        inner != sources.end() && inner->string().starts_with((path / "").string())) {
      fail(ErrorCode::kUsage, "{}: holds the source data {}; choose another name", path.string(), inner->string());
    }
  }
}

}  // namespace patchfeed
