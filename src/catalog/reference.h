#pragma once

#include "catalog/source.h"

// Choosing the array whose voxels a subject's coordinates count.
namespace patchfeed {

// What one array, or one source, has to offer as the reference.
struct Candidate {
  bool is_usable = false;
  bool is_placeholder = false;
  bool has_place = false;  // a real one
  int rank = 0;
  double length = 0;  // of a voxel, as the mean of its axes in space; 0 if unknown
  double unit = 0;

  Candidate() = default;
  Candidate(const SourceArray& array, const SourceSpec& source, const CatalogSpec& spec);
};

// Among the arrays of a stack.
size_t best_array(const Source& stack, const SourceSpec& source, const CatalogSpec& spec);

// Gives the source's candidate in the nth of a few subjects; one that is not usable if it does not open.
using CandidateOf = FunctionRef<Candidate(size_t source, int64_t nth)>;
struct ReferenceChoice {
  size_t source = 0;
  bool is_plain = true;  // the headers gave no source an edge, so other subjects will hardly do so
};
ReferenceChoice choose_reference(const CatalogSpec& spec, int64_t subjects, CandidateOf candidate_of);

}  // namespace patchfeed
