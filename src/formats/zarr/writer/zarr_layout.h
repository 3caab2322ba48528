#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/writing/array_writer.h"
#include "formats/zarr/writer/label_levels.h"

namespace patchfeed {

// What a Zarr has beside its chunks: keys and their texts, in the order in which they are to be written.
struct ZarrDocuments {
  using List = std::vector<std::pair<std::string, std::string>>;
  List unfinished;  // for an array that is written in place
  List finished;
  LabelLevels label;  // whose coarser levels are written just before those
  bool operator==(const ZarrDocuments&) const = default;
};

// An OME-Zarr image with one level, "0", where there is a place to keep or the name asks for one. Otherwise a bare
// array. A label has its image's levels, and its version; all else is Zarr v3.
struct ZarrLayout {
  // Throws if the name asks for what the array cannot be.
  explicit ZarrLayout(const WriterSpec& spec);

  bool is_label = false;
  bool is_v2 = false;
  bool is_ome = false;
  // Of the image that it is a label of.
  std::string time_unit;
  double first_time = 0;
  struct CoarserLevel {
    Coords shape;                 // these are on the spec's axes
    std::vector<double> factors;  // the first level's voxels in one of its own
    std::vector<double> offsets;  // and the index there of its first voxel's middle
  };
  std::vector<CoarserLevel> coarser;
  std::vector<int> order;  // the spec's axes as the array has them
  // A chunk's key is this, and then a slash and a number for each axis.
  [[nodiscard]] const char* chunk_folder() const { return is_v2 ? "0" : is_ome ? "0/c" : "c"; }

  [[nodiscard]] ZarrDocuments documents(const WriterSpec& spec) const;
};

// Whether the name is that of a label, or ends in .ome.zarr.
bool asks_for_ome(const std::string& name);
// The bits of what an absent chunk holds. None for a float16, whose chunks are then all written.
std::optional<uint64_t> fill_bits(const WriterSpec& spec);

// If `path` names a label of an image, enters it in that image's list.
void enter_in_labels(const std::string& path);

}  // namespace patchfeed
