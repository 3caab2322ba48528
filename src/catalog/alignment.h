#pragma once

#include "catalog/problem.h"
#include "catalog/source.h"

namespace patchfeed {

// One of a subject's arrays, which all have the same shape and are still seen as they are stored.
struct Placed {
  const SourceArray* array;
  const SourceSpec* source;
  bool is_shared;  // with other subjects, as an atlas is
};

// Reports each array whose header puts its voxels elsewhere than the images' do. The first is the reference.
// Headers can be wrong where voxels are right, so it is an error only where they can be believed; see docs/check.md.
void check_alignment(std::span<const Placed> arrays, const CatalogSpec& spec, const std::string& subject,
                     ProblemSink sink);

}  // namespace patchfeed
