#pragma once

namespace patchfeed::zarr {

// The attribute of an array that several ranks write. It is false until the last of them has finished.
inline constexpr const char* kCompleteAttribute = "patchfeed_complete";

}  // namespace patchfeed::zarr
