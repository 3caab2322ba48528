#include "server/stitch_plans.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/stitch_plan.h"
#include "catalog/path_pattern.h"
#include "formats/writing/geometry_from.h"
#include "recipe/augment.h"

namespace patchfeed {
namespace {

// Beyond this a plan would not fit a message.
constexpr size_t kMostRuns = 16384;

// A place or spacing that the spec states counts only where the file's own tools would find none that differs.
// `axes` has the array's spatial ones among it.
Geometry geometry_of(const Subject& subject, const SourceArray& array, const Coords& axes) {
  Geometry geometry = geometry_from(array.volume().info(), axes);
  if (!subject.stated_affine && (geometry.affine || geometry.nifti)) return geometry;
  const std::vector<double> spacing = array.own_spacing();
  for (size_t i = 0; i < spacing.size(); ++i) {
    double& own = geometry.spacing[std::ranges::find(axes, array.spatial_axes()[static_cast<int>(i)]) - axes.begin()];
    if (std::exchange(own, spacing[i]) != spacing[i]) geometry.unit = subject.unit;
  }
  if (!subject.stated_affine) return geometry;
  geometry.affine = *subject.stated_affine;
  geometry.unit = subject.unit;
  geometry.other_affine.reset();
  geometry.nifti.reset();
  return geometry;
}

void describe_place(const Subject& subject, const SourceArray& reference, StitchPlan& plan) {
  const ArrayInfo& info = reference.volume().info();
  plan.geometry = geometry_of(subject, reference, reference.spatial_axes());
  plan.is_placeholder = info.is_placeholder && !subject.stated_affine;
  Coords axes;
  for (int axis = 0; axis < std::ssize(info.axes); ++axis) {
    const bool is_streamed = std::ranges::count(reference.spatial_axes(), axis) > 0;
    const AxisKind kind = info.axes[axis].kind;
    const bool is_flat = !is_streamed && info.shape[axis] == 1 && (kind == AxisKind::kSpace || kind == AxisKind::kTime);
    if (is_flat) plan.flat_axes.push_back(axes.rank());
    if (is_flat || is_streamed) axes.push_back(axis);
  }
  if (plan.flat_axes.rank() > 0) plan.full_geometry = geometry_of(subject, reference, axes);
}

NodataSource nodata_of(const SourceArray& array) {
  const std::optional<long double> nodata = array.rules().nodata;
  if (!nodata) return {};
  const ArrayInfo& info = array.volume().info();
  const std::string& name = array.volume().name();
  return {name, file_mark(ArrayName::parse(name).file), array.spatial_axes(), fmt::format("{:.21g}", *nodata),
          !info.encoding.scale && !info.encoding.narrow && !info.shows_nodata_as_nan};
}

void list_sources(const CatalogSpec& spec, const Subject& subject, StitchPlan& plan) {
  const auto add = [&](const std::string& text) {
    const ArrayName name = ArrayName::parse(text);
    plan.source_files.push_back(name.file);
    plan.source_marks.push_back(file_mark(name.file));
    plan.source_arrays.push_back(name.file + name.inner);
  };
  for (size_t source = 0; source < subject.sources.size(); ++source) {
    if (subject.sources[source].is_absent) continue;
    for (const SourceArray& array : subject.sources[source].arrays) {
      const std::string& name = array.volume().name();
      add(name);
      if (!has_class(name)) continue;
      for (const auto& [own, label] : spec.sources[source].classes) add(with_class(name, own));
    }
  }
}

void count_windows(const Job& job, const JobSpec& spec, int64_t subject, StitchPlan& plan) {
  job.sampler().places_touching(subject, plan.owned, [&](int64_t first, int64_t end) {
    plan.windows += end - first;
    if (spec.sampler.mask && first < end && plan.places.size() <= kMostRuns) plan.places.emplace_back(first, end);
  });
  if (plan.places.size() > kMostRuns) plan.places.clear();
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

std::string stitch_plan(const Job& job, const JobSpec& spec, int64_t number) {
  if (spec.catalog.cut.crops()) {
    fail(ErrorCode::kSpec,
         "crop: leaves part of each output without predictions; give the part that is stitched crop: {{}}");
  }
  const std::shared_ptr<const Subject> opened = job.catalog().open(number);
  const Subject& subject = *opened;
  StitchPlan plan{.id = subject.id,
                  .shape = subject.shape,
                  .window = spec.sampler.window,
                  .overlap = spec.sampler.overlap,
                  .region = subject.sampled,
                  .owned = job.owned(number),
                  .batch = spec.batch,
                  .world = spec.world,
                  .views = spec.sampler.views,
                  .tells_axes = spec.sampler.tells_axes,
                  .warp = first_warp(spec.augment),
                  .scaled = every_field_is_scaled(spec),
                  .drops_windows = spec.last_batch == LastBatch::kDrop && job.schedule().samples % spec.batch != 0,
                  .rows_split = spec.world > 1 && !job.sharded(),
                  .by_block = spec.sampler.shard == Shard::kBlock,
                  .grid = subject.grid};
  list_sources(spec.catalog, subject, plan);
  if (plan.owned.empty()) return plan_to_json(plan);
  count_windows(job, spec, number, plan);
  const SourceArray& reference = job.catalog().reference(subject);
  describe_place(subject, reference, plan);
  plan.nodata = nodata_of(reference);
  return plan_to_json(plan);
}

}  // namespace patchfeed
