#pragma once

#include <string>
#include <vector>

#include "catalog/source.h"

// What each axis of an array is, by the spec's `axes` or else by its file.
namespace patchfeed {

struct AxisRoles {
  int channel = -1;
  std::vector<int> spatial;  // those that the stream has, time included; -1 stands for one that the volume lacks
};

// With `is_still`, the array lacks the stream's first axis. Throws kData if its axes do not suit the spec.
AxisRoles roles_of(const Volume& volume, const SourceSpec& source, const CatalogSpec& catalog, bool is_still);

// Whether the volume has all of the reference's axes but the first, and that one is time: a mask for every frame.
bool is_still_of(const Volume& volume, const SourceSpec& source, const SourceArray& reference,
                 const SourceSpec& reference_source);

// These go by an array's spatial axes in its own order.
// A bit for each that is time, or otherwise not space.
unsigned axes_beside_space(const SourceArray& array, const SourceSpec& source);
// One of t, z, y and x for each. Those that have no such name take it from their place, x being the last.
std::string axis_letters(const SourceArray& array, const SourceSpec& source);
// Whether the spec or the file names at least x and y.
bool names_its_axes(const SourceArray& array, const SourceSpec& source);

}  // namespace patchfeed
