#pragma once

#include <optional>

#include "inspection/array_files.h"
#include "inspection/layout.h"

// The layouts that give each case a folder. They go by up to some hundred cases.
namespace patchfeed {

std::optional<Layout> as_bids(Folders& folders, const std::string& root);
// The cases may lie in folders of groups, or have folders of sessions.
std::optional<Layout> as_case_folders(Folders& folders, const std::string& root);

}  // namespace patchfeed
