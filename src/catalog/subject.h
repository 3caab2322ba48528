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
};

// What counts of a source: the subject's region, or all of a companion.
inline Box region_of(const CatalogSpec& spec, const Subject& subject, size_t source) {
  return spec.sources[source].is_companion ? Box::whole(subject.sources[source].arrays.front().spatial_shape())
                                           : subject.region;
}

// Of a source's files, of how they are seen, and of its region. For Zarr it looks at every chunk file.
inline Digest version_of(const CatalogSpec& spec, const Subject& subject, size_t source) {
  const Box region = region_of(spec, subject, source);
  Digest digest = Digest().add(shape_text(region.start)).add(shape_text(region.size));
  for (const SourceArray& array : subject.sources[source].arrays) digest.add(array.version());
  return digest;
}

}  // namespace patchfeed
