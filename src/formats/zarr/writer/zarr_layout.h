#pragma once

#include <string>
#include <utility>
#include <vector>

#include "formats/writing/array_writer.h"

namespace patchfeed {

// What a Zarr has beside its chunks: keys and their texts, in the order in which they are to be written.
struct ZarrDocuments {
  using List = std::vector<std::pair<std::string, std::string>>;
  List unfinished;  // for an array that is written in place
  List finished;
  bool operator==(const ZarrDocuments&) const = default;
};

// An OME-Zarr image with one level, "0", where there is a place to keep or the name asks for one. Otherwise a bare
// array. It is Zarr v3, unless it is a label of an image in v2.
struct ZarrLayout {
  // Throws if the name asks for what the array cannot be.
  explicit ZarrLayout(const OutputSpec& spec);

  bool is_label = false;
  bool is_v2 = false;
  bool is_ome = false;
  // Of the image that it is a label of.
  std::string time_unit;
  double first_time = 0;
  std::vector<int> order;  // the spec's axes as the array has them
  // A chunk's key is this, and then a slash and a number for each axis.
  [[nodiscard]] const char* chunk_folder() const { return is_v2 ? "0" : is_ome ? "0/c" : "c"; }

  [[nodiscard]] ZarrDocuments documents(const OutputSpec& spec) const;
};

// If `path` names a label of an image, enters it in that image's list.
void enter_in_labels(const std::string& path);

}  // namespace patchfeed
