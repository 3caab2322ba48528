#include "server/stitch_plans.h"

#include "base/stitch_plan.h"
#include "formats/geometry_from.h"
#include "formats/tiff/geotags.h"
#include "recipe/augment.h"

namespace patchfeed {
namespace {

Geometry geometry_of(const SourceArray& array, const Coords& shape, Storage& storage) {
  const ArrayInfo& info = array.volume().info();
  const bool is_tiff = info.format.find("TIFF") != std::string::npos && info.format != "TIFF slices";
  Geometry geometry = geometry_from(info, array.own_spacing());
  if (is_tiff)
    geometry.geotags = tif::read_geotags(storage.files.open(ArrayName::parse(array.volume().name()).file), shape);
  return geometry;
}

// Companions have no window, so they do not count.
bool every_field_is_scaled(const JobSpec& spec) {
  bool any = false;
  for (const FieldSpec& field : spec.fields) {
    if (spec.catalog.sources[field.source].is_companion) continue;
    bool scaled = false;
    for (int axis = 0; axis < std::ssize(field.scale); ++axis) scaled |= field.scale[axis] != 1 && field.size[axis] > 1;
    if (!scaled) return false;
    any = true;
  }
  return any;
}

}  // namespace

std::string stitch_plan(const Job& job, const JobSpec& spec, Storage& storage, int64_t number) {
  const std::shared_ptr<const Subject> opened = job.catalog().open(number);
  const Subject& subject = *opened;
  StitchPlan plan{.id = subject.id,
                  .shape = subject.shape,
                  .window = spec.sampler.window,
                  .overlap = spec.sampler.overlap,
                  .region = subject.region,
                  .owned = job.owned(number),
                  .world = spec.world,
                  .views = spec.sampler.views,
                  .tells_axes = spec.sampler.tells_axes,
                  .warp = first_warp(spec.augment),
                  .scaled = every_field_is_scaled(spec),
                  .drops_windows = spec.last_batch == LastBatch::kDrop && job.schedule().samples % spec.batch != 0,
                  .rows_split = spec.world > 1 && !job.sharded(),
                  .by_block = spec.sampler.shard == Shard::kBlock,
                  .grid = subject.grid};
  for (const Source& source : subject.sources) {
    for (const SourceArray& array : source.arrays) {
      plan.source_marks.push_back(
          file_mark(plan.source_files.emplace_back(ArrayName::parse(array.volume().name()).file)));
    }
  }
  if (plan.owned.empty()) return plan_to_json(plan);
  job.sampler().places_touching(number, plan.owned, [&](int64_t first, int64_t end) { plan.windows += end - first; });
  plan.geometry = geometry_of(job.catalog().reference(subject), subject.grid.source_shape, storage);
  return plan_to_json(plan);
}

}  // namespace patchfeed
