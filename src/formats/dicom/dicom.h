#pragma once

#include <string>

#include "formats/format.h"

namespace patchfeed {

extern const Format kDicomFormat;
extern const Format kDicomFolderFormat;

// Whether the folder itself has DICOM files, by their names or by the first bytes of a few. Throws kData or kAccess.
bool holds_dicom(Storage& storage, const std::string& folder);

}  // namespace patchfeed
