#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/codecs.h"
#include "formats/element.h"
#include "formats/volume.h"
#include "formats/zarr/document.h"

// What the JSON documents of a Zarr v2 or v3 array say. Everything here throws kData or kAccess.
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
  Version version = Version::kV2;
  Element fill{};
  Json stated_fill;
  std::vector<std::string> dimensions;  // their names, or none
  Coords file_chunk;                    // what one file covers
  std::vector<Sharding> shardings;      // outermost first
  Coords order;                         // the axes within a chunk, slowest first
  std::vector<Codec> codecs;
  bool key_prefix = false;  // keys start with "c"
  char key_separator = '.';
  std::shared_ptr<const File> document;
};

enum class Node { kNone, kArray, kGroup };
Node node_in(const Tree& tree, const std::string& folder);

// How the array is stored, with no regard to its attributes. `name` is for messages.
Array read_array(const Tree& tree, const std::string& folder, const std::string& name);

// False for a group, and for an array of strings, dates or records.
bool holds_numbers(const Tree& tree, const std::string& folder, Version version);

}  // namespace patchfeed::zarr
