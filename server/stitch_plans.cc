#include "server/stitch_plans.h"

#include "core/stitch_plan.h"
#include "formats/geometry_from.h"
#include "formats/tiff/geotags.h"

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

}  // namespace

std::string stitch_plan(const Job& job, const JobSpec& spec, Storage& storage, int64_t number) {
  const Subject& subject = job.catalog().subjects()[number];
  StitchPlan plan{.id = subject.id,
                  .shape = subject.shape,
                  .window = spec.sampler.window,
                  .overlap = spec.sampler.overlap,
                  .region = subject.region,
                  .owned = job.owned(number),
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
  const auto [first, end] = job.sampler().places_touching(number, plan.owned);
  plan.windows = end - first;
  plan.geometry = geometry_of(job.catalog().reference(subject), subject.grid.source_shape, storage);
  return plan_to_json(plan);
}

}  // namespace patchfeed
