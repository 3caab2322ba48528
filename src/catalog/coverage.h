#pragma once

#include "catalog/source.h"

// How much of a box of the stream's voxels a placed array covers.
namespace patchfeed {

// Whether it leaves out a whole voxel of its own on some side. Less is what making a coarser copy rounds away.
bool falls_short(const SourceArray& array, const Box& box);
// In percent, as text: "12.5%". For an oblique array it is an estimate.
std::string coverage_text(const SourceArray& array, const Box& box);
// The part that it covers. For an oblique array it is a box within that.
Box covered_part(const SourceArray& array, const Box& box);

}  // namespace patchfeed
