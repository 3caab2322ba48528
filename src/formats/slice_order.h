#pragma once

#include <string>
#include <vector>

namespace patchfeed {

// Sorts the names of a folder's slices by their numbers, so that z2 comes before z10. Throws kData, naming `folder`,
// unless they count one evenly stepped run: so where one is missing or repeated, or where there are several channels.
void sort_slices(std::vector<std::string>& names, const std::string& folder);

}  // namespace patchfeed
