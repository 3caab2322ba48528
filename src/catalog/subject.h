#pragma once

#include <string>
#include <vector>

#include "catalog/source.h"

namespace patchfeed {

// A subject whose arrays are open.
struct Subject {
  std::string id;
  Coords shape;                 // spatial, in the stream's voxels; the same in every source but companions
  std::vector<Source> sources;  // in the order of the spec's
  Box region;                   // all else counts as outside; the whole shape if the spec has none
  GridMap grid;                 // onto the reference array
  std::vector<double> numbers;  // one for each of SelectionSpec::columns
  uint64_t stamp = 0;           // of its files; see StampRecorder
  std::string keys;             // what fills its paths besides the id; see PathKeys

  Box sampled;  // the part of the region to which windows keep
  // The lengths of the stream's voxels in `unit`, 0 where unknown. Degrees are scaled so that they compare as lengths.
  VoxelMap::Vector voxel{};
  double unit = 0;         // in metres: the spec's, or else that of the reference's header; 0 if neither has one
  unsigned time_axes = 0;  // a bit for each of the stream's axes that is time, or otherwise not space
  // From the stream's voxels to the world. The rows are x, y and z, as many as there are axes of space, and then the
  // index on each of the other axes. With no place in the header it goes by the spacing, or else by the indices.
  VoxelMap to_world;
  std::shared_ptr<const Affine> stated_affine;  // in `unit`, where the spec gives the reference an offset

  size_t reference_array = 0;  // within reference_source
  // For each array but companions, in order: its own indices from the reference's. It is emptied once they are placed.
  std::vector<VoxelMap> placings;
};

// The array whose voxels the subject's coordinates count.
inline const SourceArray& reference_of(const CatalogSpec& spec, const Subject& subject) {
  return subject.sources[reference_source(spec.sources)].arrays[subject.reference_array];
}

// What counts of a source: the subject's region, or all of a companion.
inline Box region_of(const CatalogSpec& spec, const Subject& subject, size_t source) {
  return spec.sources[source].is_companion ? Box::whole(subject.sources[source].arrays.front().spatial_shape())
                                           : subject.region;
}

// Of a source's files, of how they are seen, and of its region. For Zarr it looks at every chunk file.
inline Digest version_of(const CatalogSpec& spec, const Subject& subject, size_t source) {
  const Box region = region_of(spec, subject, source);
  Digest digest = Digest().add(shape_text(region.start)).add(shape_text(region.size));
  if (subject.sampled != subject.region)
    digest.add(shape_text(subject.sampled.start)).add(shape_text(subject.sampled.size));
  for (const SourceArray& array : subject.sources[source].arrays) digest.add(array.version());
  return digest;
}

}  // namespace patchfeed
