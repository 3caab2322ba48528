#include "catalog/world.h"

#include "base/error.h"
#include "catalog/grid_math.h"
#include "catalog/site.h"

namespace patchfeed {
namespace {

bool is_in_lps(const Volume& volume, Space space) {
  const ArrayInfo& info = volume.info();
  if (info.frame != Frame::kPatient || !info.affine) {
    if (space == Space::kWorld) return false;
    fail(ErrorCode::kData, "{}: does not lie in a patient, so it has no left or right; write space: world",
         volume.name());
  }
  if (space != Space::kWorld) return space == Space::kLps;
  // Every tool shows these two in LPS. For the others a guess could mirror the points unnoticed.
  if (info.format == "MetaImage" || info.format.starts_with("DICOM")) return true;
  fail(ErrorCode::kData,
       "{}: tools differ on the world of a {} file; write space: LPS for the coordinates of ITK, DICOM or LUNA, or "
       "space: RAS for those of nibabel, MONAI or FreeSurfer",
       volume.name(), info.format);
}

}  // namespace

Space space_named(std::string_view name) {
  if (name == "world") return Space::kWorld;
  if (name == "LPS") return Space::kLps;
  return name == "RAS" ? Space::kRas : Space::kVoxels;
}

VoxelMap world_to_stream(const CatalogSpec& spec, const Subject& subject, Space space) {
  if (space == Space::kVoxels) return {};
  const SourceSpec& source = spec.sources[reference_source(spec.sources)];
  const SourceArray& array = reference_of(spec, subject);
  const bool has_lengths = std::ranges::max(voxel_lengths(array, source, spec)) > 0;
  const std::optional<VoxelMap> back = inverse_of(subject.to_world);
  if (!back || (!has_lengths && !site_in_header(array, array.volume().info().affine))) {
    fail(ErrorCode::kData,
         "{0}: its header does not say where it lies, so it has no world; state sources.{1}.spacing and "
         "sources.{1}.offset, or give voxel indices and remove space",
         array.volume().name(), source.name);
  }
  if (!is_in_lps(array.volume(), space)) return *back;
  // x and y come first among the axes along which the array extends.
  const Site site = site_of(array, source, spec);
  VoxelMap to_ras;
  for (int row = 0; const int column : site.column) {
    if (column < 0 || site.world_axis(column) == 2) continue;
    to_ras.matrix[row][row] = -1;
    ++row;
  }
  return back->after(to_ras);
}

}  // namespace patchfeed
