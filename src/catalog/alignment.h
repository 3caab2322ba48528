#pragma once

#include "catalog/problem.h"
#include "catalog/source.h"

// The rules of docs/grids.md, by which a subject's arrays are placed on its reference.
namespace patchfeed {

// One of a subject's arrays, still seen as it is stored.
struct Placed {
  const SourceArray* array;
  const SourceSpec* source;
  bool is_shared = false;    // with other subjects, as an atlas is
  bool is_stand_in = false;  // for an absent source, on the reference's grid
};

// For each array, its own indices from those of arrays[reference]. It is empty if an error went to `sink`.
std::vector<VoxelMap> place_arrays(std::span<const Placed> arrays, size_t reference, const CatalogSpec& spec,
                                   const std::string& subject, ProblemSink sink);

// Reports each array whose shape is not the commonest. False if there were any.
bool have_one_shape(std::span<const Placed> arrays, const std::string& subject, ProblemSink sink);

}  // namespace patchfeed
