#pragma once

#include <memory>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "formats/volume.h"

namespace patchfeed {

// Reads headers only. The inner path may be left out where a container holds one array. Throws kData or kAccess.
std::unique_ptr<Volume> open_volume(Storage& storage, const ArrayName& name);

// A file with no header: elements in C order from `offset` to its end.
struct RawLayout {
  Coords shape;
  Encoding encoding;
  int64_t offset = 0;
};
// Throws kData unless the file has exactly that size.
std::unique_ptr<Volume> open_raw_volume(Storage& storage, const ArrayName& name, const RawLayout& layout);

// The inner paths of a container's arrays, sorted; a single empty one for any other file. Links that cannot be
// followed, which may stand for arrays or for groups, go to `broken_links`.
std::vector<std::string> list_arrays(Storage& storage, const std::string& path,
                                     std::vector<std::string>* broken_links = nullptr);

}  // namespace patchfeed
