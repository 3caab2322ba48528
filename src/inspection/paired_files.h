#pragma once

#include <optional>

#include "inspection/array_files.h"
#include "inspection/layout.h"

// The layouts in which a subject's files are told by their names alone.
namespace patchfeed {

// More folders than this are cases, whatever their names.
inline constexpr size_t kFewFolders = 16;

// A folder of images, and one or more of labels.
std::optional<Layout> as_folder_pair(Folders& folders, const std::string& root);
std::optional<Layout> as_one_folder(Folders& folders, const std::string& root);

}  // namespace patchfeed
