#pragma once

#include <memory>
#include <optional>

#include "cache/storage.h"
#include "formats/codecs.h"
#include "formats/element.h"
#include "formats/volume.h"

namespace patchfeed {

// An array cut into a regular grid of chunks of info().chunk. It serves each from the file where that is raw, else
// from the disk cache or the block cache, and has the format decode it only when neither has it. A `cell` is a
// chunk's position in the grid.
class ChunkedVolume : public Volume {
 public:
  static constexpr int64_t kMaxChunkBytes = kGiB;

  bool prepare(Heartbeat heartbeat) final;
  void read(const Box& box, Reader& reader, PieceSink sink) const final;
  void plan(const Box& box, ReadPlan& plan) const final;
  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const final;
  [[nodiscard]] std::optional<ChunkCount> count_chunks(const Box& box, Heartbeat heartbeat) const final;
  [[nodiscard]] int64_t mappable_bytes() const final;
  [[nodiscard]] int64_t working_bytes() const final;

 protected:
  struct Chunking {
    Element fill{};  // of chunks that were never written, as stored
    Coords order;    // the axes within a chunk, slowest first; of rank 0 for C order
    // The files that hold chunks are not covered by the `version` given to the constructor; see file_version().
    bool own_files = false;
  };

  struct StoredChunk {
    Extent bytes;          // no file where only a library knows the place
    uint32_t skipped = 0;  // the format's own, from locate() to decode()
  };

  // info.access is kInPlace if stored chunks are the raw elements, else kDecoded. Throws kData for an impossible grid.
  ChunkedVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const Digest& version,
                const Chunking& chunking);

  // Empty if the chunk was never written. These may throw ChunkFault and NotFetched, and are called from many threads.
  [[nodiscard]] virtual std::optional<StoredChunk> locate(const Coords& cell) const = 0;
  // Overwrites all of `out`, a whole chunk even at the array's edge.
  virtual void decode(const Coords& cell, const StoredChunk& stored, std::span<std::byte> out) const = 0;
  // Adds the ranges that decode() reads.
  virtual void plan_stored(const Coords& cell, const StoredChunk& stored, ReadPlan& plan) const;
  // With own_files: the version of the chunk's file, or nothing if it has none.
  [[nodiscard]] virtual std::optional<uint64_t> file_version(const Coords& /*cell*/) const { return std::nullopt; }
  // Throws if a file behind the constructor's `version` changed.
  virtual void check_now_and_then() const = 0;
  // The memory that locate() and decode() need beside `out`.
  [[nodiscard]] virtual int64_t decoder_bytes() const = 0;
  // For messages.
  [[nodiscard]] virtual std::string chunk_name(const Coords& cell) const;

  // For a format that learns what a chunk needs only by decoding it.
  void decode_now(const Coords& cell) const;

  [[nodiscard]] Storage& storage() const { return storage_; }
  [[nodiscard]] int64_t chunk_bytes() const { return chunks_.chunk_bytes; }
  [[nodiscard]] const Element& fill() const { return fill_; }
  [[nodiscard]] Coords grid() const;
  [[nodiscard]] int64_t index_of(const Coords& cell) const;
  // The chunk's voxels, overhang included.
  [[nodiscard]] Box box_of(const Coords& cell) const;

 private:
  class Chunk;
  void for_each_cell(const Box& box, FunctionRef<void(const Coords&)> visit) const;

  Storage& storage_;
  Element fill_;
  bool own_files_;
  Coords order_;  // these two hold within a chunk
  Coords strides_;
  ChunkStore::Array chunks_;
  std::shared_ptr<void> on_disk_;  // set while decoded chunks go to the disk cache
};

}  // namespace patchfeed
