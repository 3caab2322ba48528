#include "base/stitch_plan.h"

#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "base/error.h"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) { out = value ? json(*value) : json(); }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

namespace patchfeed {

// The JSON library finds these by their names and their arguments' namespace.
static void to_json(nlohmann::json& json, const Coords& coords) { json = std::vector(coords.begin(), coords.end()); }
static void from_json(const nlohmann::json& json, Coords& coords) { coords = Coords(json.get<std::vector<int64_t>>()); }
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Box, start, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GridMap, source_shape, source_axis, scale, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(GeoTags, numbers, ascii)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NamedAxis, name, kind)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NiftiForms, qform_code, sform_code, xyzt_units, pixdim, quaternion, sform)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Geometry, axes, spacing, unit, affine, other_affine, frame, crs, nifti, geotags)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodataSource, array, mark, axes, value, is_shown)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StitchPlan, id, shape, window, overlap, region, owned, windows, places, batch, world,
                                   views, tells_axes, warp, scaled, drops_windows, rows_split, by_block, grid, geometry,
                                   is_placeholder, full_geometry, flat_axes, nodata, source_files, source_marks,
                                   source_arrays)

std::string file_mark(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

std::string plan_to_json(const StitchPlan& plan) {
  return nlohmann::json(plan).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

StitchPlan plan_from_json(const std::string& text) {
  try {
    return nlohmann::json::parse(text).get<StitchPlan>();
  } catch (const nlohmann::json::exception& error) {
    fail(ErrorCode::kInternal, "the daemon's plan for stitching is malformed ({}); use the same release at both ends",
         error.what());
  }
}

}  // namespace patchfeed
