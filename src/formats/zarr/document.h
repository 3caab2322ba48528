#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "cache/storage.h"
#include "formats/header_memory.h"
#include "formats/volume.h"

// For the files that interpret Zarr's JSON; no other includes this.
namespace patchfeed::zarr {

using Json = nlohmann::json;

struct Document {
  std::shared_ptr<const File> file;  // null if there is none
  HeaderMemory memory;
  Json json;
};
// Leaves out the users' own attributes and a group's consolidated metadata, which may be large. Throws kData if it is
// too long, too deep or not JSON.
Document read_document(Storage& storage, const std::string& path);

// These give null, or nothing, where the JSON has another form.
const Json& member(const Json& object, const char* key);
const Json& item(const Json& array, size_t index);
std::string_view text_of(const Json& value);

// Sets spacing, channel axis and is_label from the multiscale image that lists the array in `folder`.
void apply_ome(Storage& storage, const std::string& folder, ArrayInfo& info);

}  // namespace patchfeed::zarr
