#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/zarr/tree.h"

// One scale of a volume in Neuroglancer's precomputed format. Its Coords are z, y and x.
namespace patchfeed::precomputed {

enum class ChunkEncoding { kRaw, kJpeg, kSegmentation };

struct Sharding {
  bool is_hashed = false;  // by murmurhash3_x86_128
  int preshift_bits = 0;
  int minishard_bits = 0;
  int shard_bits = 0;
  bool has_gzipped_index = false;
  bool has_gzipped_data = false;
};

struct Layout {
  Coords size;
  Coords chunk;
  Coords offset;  // of the first voxel, as chunk files are named
  int64_t channels = 1;
  ChunkEncoding encoding = ChunkEncoding::kRaw;
  Coords block;  // of compressed segmentation
  std::optional<Sharding> sharding;
};

// `info` has a leading channel axis where there are several channels. Throws kData.
std::unique_ptr<Volume> make_scale_volume(const zarr::Tree& tree, const ArrayName& name, const ArrayInfo& info,
                                          const Layout& layout, std::shared_ptr<const File> document);

// Decodes compressed segmentation of `shape` into all of `out`, channel after channel. Throws ChunkFault.
void decode_segmentation(std::span<const std::byte> in, const Coords& shape, const Layout& layout,
                         std::span<std::byte> out);

}  // namespace patchfeed::precomputed
