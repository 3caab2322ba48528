#pragma once

#include <string>
#include <vector>

#include "inspection/array_files.h"
#include "inspection/layout.h"

namespace patchfeed {

// One case's arrays. Their paths have keys in place of its names, as in "{id}/{id}_t1.nii".
using CaseArrays = std::vector<FoundArray>;

// The patterns that most of the cases have, or for a label some of them. Stars stand for dates and UIDs, a further key
// for a case's several labelled scans, and {class} for its masks.
std::vector<PathCandidate> usual_candidates(std::vector<CaseArrays> cases);

// Replaces each set of labels that are a mask for each class with one candidate.
void gather_masks(std::vector<PathCandidate>& candidates);

}  // namespace patchfeed
