#pragma once

#include <string>
#include <vector>

namespace patchfeed {

// Of the formats that are read, sorted.
std::vector<std::string> format_names();

}  // namespace patchfeed
