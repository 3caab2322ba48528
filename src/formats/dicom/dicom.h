#pragma once

#include <string>

#include "formats/format.h"

namespace patchfeed {

extern const Format kDicomFormat;
extern const Format kDicomFolderFormat;

// Whether the folder itself has DICOM files, by their names or by the first bytes of a few. Throws kData or kAccess.
bool holds_dicom(Storage& storage, const std::string& folder);

// Whether such a folder has a series with this inner name, sound or not, or a damaged file that may be of one. Throws
// kData only in a build without DICOM.
bool may_hold_series(Storage& storage, const ArrayName& name);

}  // namespace patchfeed
