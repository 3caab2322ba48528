#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/storage.h"
#include "formats/codecs.h"
#include "formats/element.h"
#include "formats/volume.h"

// What the JSON documents of Zarr v2, v3 and OME-Zarr say. Everything here throws kData or kAccess.
namespace patchfeed::zarr {

// A shard's division into smaller chunks, which may be shards again.
struct Sharding {
  Coords inner;  // a part's shape
  Coords order;  // the axes of the index, slowest first
  bool index_first = false;
  bool index_swapped = false;
  std::vector<Codec> index_checksums;
};

struct Array {
  ArrayInfo info;  // its chunks are the innermost ones
  Element fill{};
  Coords file_chunk;                // what one file covers
  std::vector<Sharding> shardings;  // outermost first
  Coords order;                     // the axes within a chunk, slowest first
  std::vector<Codec> codecs;
  bool key_prefix = false;  // keys start with "c"
  char key_separator = '.';
  std::shared_ptr<const File> document;
};

enum class Node { kNone, kArray, kGroup };
Node node_in(Storage& storage, const std::string& folder);

// `name` is for messages. Takes axes and scales from the OME metadata of a group above, if there is one.
Array read_array(Storage& storage, const std::string& folder, const std::string& name);

// The path of the full-resolution array, if `folder` is an OME multiscale image.
std::optional<std::string> first_level(Storage& storage, const std::string& folder);

}  // namespace patchfeed::zarr
