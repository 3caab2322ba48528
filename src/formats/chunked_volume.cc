#include "formats/chunked_volume.h"

#include "base/error.h"
#include "base/tally.h"
#include "base/url.h"
#include "formats/chunk_cutouts.h"

namespace patchfeed {

// One visit to one chunk. It asks the format where the chunk lies at most once, and only if it must.
class ChunkedVolume::Chunk {
 public:
  Chunk(const ChunkedVolume& volume, const Coords& cell)
      : volume_(volume),
        cell_(cell),
        box_(volume.box_of(cell)),
        cutouts_(box_, volume.order_, volume.strides_, size_of(volume.info().encoding.dtype)),
        index_(volume.index_of(cell)),
        source_(volume.chunks_.key) {
    if (!volume.own_files_) return;
    naming_faults([&] {
      const std::optional<uint64_t> version = volume.file_version(cell);
      if (version) source_.add(static_cast<int64_t>(*version));
      located_ = !version;
    });
  }

  void read(const Box& box, Reader& reader, PieceSink sink) {
    const Box part = intersect(box, box_);
    if (in_place() && stored()) {
      // Chunk files are small and many: mapping one costs more than reading it.
      Reader unmapped(IoMode::kPread);
      return read_extent(raw_extent(), part, volume_.own_files_ ? unmapped : reader, sink);
    }
    if (read_from_disk(ChunkStore::Look::kVerifiedOnly, part, reader, sink)) return;
    BlockCache& blocks = volume_.storage_.blocks;
    const auto suffices = [&](const Cutout& cutout) { return cutouts_.box_of(cutout).contains(part); };
    if (const BlockCache::KeptCutout kept = blocks.find_cutout({key(), cutouts_.cutout_at(part)}, source_, suffices);
        kept.block) {
      ++thread_tally().chunks_from_memory;
      return sink(cutouts_.view_of(kept.cutout, kept.block->memory.data()).slice(part));
    }
    if (in_memory()) {
      ++thread_tally().chunks_from_memory;
    } else {
      if (read_from_disk(ChunkStore::Look::kOnDisk, part, reader, sink)) return;
      if (!stored()) return sink({volume_.fill_.data(), part, Coords::filled(part.rank(), 0)});
    }
    const std::shared_ptr<const Block> block = decoded();
    sink(View{block->memory.data(), box_, volume_.strides_}.slice(part));
    // Later reads would take it from the disk cache.
    if (find_on_disk(ChunkStore::Look::kVerifiedOnly)) return;
    blocks.cut(key(), source_, stored_ ? stored_->bytes.size : 0, suffices,
               [&](const Cutout& cutout, std::byte* out) { cutouts_.copy(cutout, block->memory.data(), out); });
  }

  // It follows the same ways as read().
  void plan(const Box& box, ReadPlan& plan) {
    std::optional<Extent> raw = in_place() && stored() ? raw_extent() : find_on_disk(ChunkStore::Look::kVerifiedOnly);
    const Box part = intersect(box, box_);
    const CutoutRead read{key(), cutouts_.cutout_at(part), true};
    if (!raw && volume_.storage_.blocks.keeps(read, source_)) return plan.cutouts.push_back(read);
    if (!raw) raw = find_on_disk(ChunkStore::Look::kOnDisk);
    if (raw) return plan_ranges(raw->file, layout_at(*raw), within_chunk(part), plan);
    if (!stored()) return;
    plan.cutouts.push_back(read);
    naming_faults([&] { volume_.plan_stored(cell_, *stored(), plan); });
  }

  void decode() { decoded(); }
  bool is_absent() { return !stored(); }

  bool warm() {
    if (find_on_disk(ChunkStore::Look::kOnDisk) || !stored()) return true;
    const std::shared_ptr<const Block> block = decoded();
    return find_on_disk(ChunkStore::Look::kVerifiedOnly) || put_on_disk(block->memory.bytes());
  }

 private:
  [[nodiscard]] bool in_place() const { return volume_.info().access == Access::kInPlace; }
  [[nodiscard]] BlockKey key() const { return {volume_.chunks_.key, index_}; }
  [[nodiscard]] bool in_memory() const { return volume_.storage_.blocks.contains(key(), source_); }

  // Gives the faults of `work` the file and the chunk.
  void naming_faults(FunctionRef<void()> work) const {
    try {
      work();
    } catch (const ChunkFault& fault) {
      fail(ErrorCode::kData, "{}: {}: {}; restore the file from a good copy, or write it again", volume_.name(),
           volume_.chunk_name(cell_), fault.what());
    } catch (const Error& error) {
      fail(error.code(), "{}: {}: {}", volume_.name(), volume_.chunk_name(cell_), error.what());
    }
  }

  const std::optional<StoredChunk>& stored() {
    if (!std::exchange(located_, true)) naming_faults([&] { stored_ = volume_.locate(cell_); });
    return stored_;
  }

  const Extent& raw_extent() {
    const Extent& bytes = stored()->bytes;
    naming_faults([&] {
      const int64_t size = std::clamp<int64_t>(bytes.file->size() - bytes.offset, 0, bytes.size);
      if (size == volume_.chunk_bytes()) return;
      throw ChunkFault(fmt::format("it holds {} bytes where its shape calls for {}", size, volume_.chunk_bytes()));
    });
    return bytes;
  }

  std::shared_ptr<const Block> decoded() {
    const auto decode = [&](std::span<std::byte> out) {
      const std::optional<StoredChunk>& chunk = stored();
      naming_faults([&] {
        if (!chunk) throw ChunkFault("it vanished while it was read");
        const double before = thread_cpu_seconds();
        volume_.decode(cell_, *chunk, out);
        thread_tally().decode_seconds += thread_cpu_seconds() - before;
        ++thread_tally().chunks_decoded;
        // What is cached under a version must come from that version.
        if (chunk->bytes.file) chunk->bytes.file->check_unchanged();
      });
      if (chunk->bytes.file && in_memory()) volume_.storage_.blocks.spend(chunk->bytes);
      put_on_disk(out);
    };
    return volume_.storage_.blocks.decoded(key(), volume_.chunk_bytes(), decode, source_);
  }

  [[nodiscard]] std::optional<Extent> find_on_disk(ChunkStore::Look look) const {
    if (!volume_.on_disk_ || (located_ && !stored_)) return std::nullopt;
    return volume_.storage_.chunk_store.find(volume_.chunks_, index_, source_, look);
  }

  bool put_on_disk(std::span<const std::byte> bytes) {
    if (!volume_.on_disk_) return false;
    const File* file = stored_ ? stored_->bytes.file.get() : nullptr;
    const uint64_t mount = file == nullptr ? 0 : remote_mount(file->mount(), file->is_local());
    return volume_.storage_.chunk_store.put(volume_.chunks_, index_, source_, bytes, mount);
  }

  bool read_from_disk(ChunkStore::Look look, const Box& part, Reader& reader, PieceSink sink) const {
    const std::optional<Extent> extent = find_on_disk(look);
    if (!extent) return false;
    bool delivered = false;
    try {
      read_extent(*extent, part, reader, [&](const View& piece) {
        delivered = true;
        sink(piece);
      });
    } catch (const Error&) {
      volume_.storage_.chunk_store.close_pack_of(volume_.chunks_, index_);
      if (delivered) throw;  // pieces must not be handed out twice
    }
    if (delivered) ++thread_tally().chunks_from_disk_cache;
    return delivered;
  }

  [[nodiscard]] StridedLayout layout_at(const Extent& extent) const {
    return {extent.offset, volume_.strides_, size_of(volume_.info().encoding.dtype)};
  }

  [[nodiscard]] Box within_chunk(Box part) const {
    for (int axis = 0; axis < part.rank(); ++axis) part.start[axis] -= box_.start[axis];
    return part;
  }

  void read_extent(const Extent& extent, const Box& part, Reader& reader, PieceSink sink) const {
    reader.read(*extent.file, layout_at(extent), within_chunk(part), [&](View piece) {
      for (int axis = 0; axis < part.rank(); ++axis) piece.box.start[axis] += box_.start[axis];
      sink(piece);
    });
  }

  const ChunkedVolume& volume_;
  const Coords& cell_;
  const Box box_;
  const ChunkCutouts cutouts_;
  const int64_t index_;
  Digest source_;  // of everything that the chunk's content depends on
  bool located_ = false;
  std::optional<StoredChunk> stored_;
};

ChunkedVolume::ChunkedVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const Digest& version,
                             const Chunking& chunking)
    : Volume(name, info, version),
      storage_(storage),
      fill_(chunking.fill),
      own_files_(chunking.own_files),
      order_(info.chunk),
      strides_(info.chunk) {
  (void)info.checked_bytes(name);
  int64_t stride = size_of(info.encoding.dtype);
  const int64_t bytes = checked_product(info.chunk, stride);
  if (info.chunk.rank() != info.shape.rank() || bytes == 0) {
    fail(ErrorCode::kData, "{}: chunks of {} do not fit the shape {}; write the file again", name,
         shape_text(info.chunk), shape_text(info.shape));
  }
  if (bytes < 0 || bytes > kMaxChunkBytes) {
    fail(ErrorCode::kData, "{}: chunks of {} exceed the limit of {}; write it again in smaller chunks", name,
         shape_text(info.chunk), bytes_text(kMaxChunkBytes));
  }
  for (int place = info.chunk.rank() - 1; place >= 0; --place) {
    const int axis = chunking.order.rank() == 0 ? place : static_cast<int>(chunking.order[place]);
    order_[place] = axis;
    strides_[axis] = std::exchange(stride, stride * info.chunk[axis]);
  }
  chunks_ = {version, this->name(), bytes, grid().product()};
  for (const int64_t length : info.chunk) chunks_.key.add(length);
}

bool ChunkedVolume::prepare(Heartbeat /*heartbeat*/) {
  if (info().access == Access::kInPlace || storage_.disk_cache.quota() == 0) return true;
  if (!on_disk_) on_disk_ = storage_.chunk_store.attach(chunks_);
  return storage_.chunk_store.fits_quota();
}

void ChunkedVolume::read(const Box& box, Reader& reader, PieceSink sink) const {
  // A thread that waits would otherwise wait for each chunk in turn.
  if (is_url(name())) read_ahead(box);
  for_each_cell(box, [&](const Coords& cell) { Chunk(*this, cell).read(box, reader, sink); });
  check_now_and_then();
}

void ChunkedVolume::plan(const Box& box, ReadPlan& plan) const {
  if (plan.blocks_only) {
    if (info().access == Access::kInPlace) return;
    return for_each_cell(box, [&](const Coords& cell) {
      const Box chunk = box_of(cell);
      const ChunkCutouts cutouts(chunk, order_, strides_, size_of(info().encoding.dtype));
      plan.cutouts.push_back({{chunks_.key, index_of(cell)}, cutouts.cutout_at(intersect(box, chunk))});
    });
  }
  try {
    for_each_cell(box, [&](const Coords& cell) { plan.attempt([&] { Chunk(*this, cell).plan(box, plan); }); });
  } catch (const Error&) {
    return;  // the read itself reports it, at the sample that it belongs to
  }
}

void ChunkedVolume::plan_stored(const Coords& /*cell*/, const StoredChunk& stored, ReadPlan& plan) const {
  const Extent& bytes = stored.bytes;
  if (bytes.file)
    plan.ranges.push_back({bytes.file, bytes.offset, std::min(bytes.size, max_encoded_size(chunk_bytes()))});
}

void ChunkedVolume::decode_now(const Coords& cell) const { Chunk(*this, cell).decode(); }

bool ChunkedVolume::warm(int threads, Heartbeat heartbeat) const {
  if (info().access == Access::kInPlace) return true;
  std::atomic<bool> fits = on_disk_ != nullptr;
  const Coords cells = grid();
  run_in_parallel(cells.product(), threads, [&](int64_t index) {
    if (!fits) return;
    heartbeat();
    const Coords cell = unravel(index, cells);
    if (!Chunk(*this, cell).warm()) fits = false;
  });
  check_now_and_then();
  return fits;
}

std::optional<ChunkCount> ChunkedVolume::count_chunks(const Box& box, Heartbeat heartbeat) const {
  if (!own_files_) return std::nullopt;
  ChunkCount count;
  for_each_cell(box, [&](const Coords& cell) {
    heartbeat();
    ++count.all;
    if (Chunk(*this, cell).is_absent() && count.absent++ == 0) count.first_absent = chunk_name(cell);
  });
  return count;
}

int64_t ChunkedVolume::mappable_bytes() const { return info().checked_bytes(name()); }

int64_t ChunkedVolume::working_bytes() const {
  return decoder_bytes() + (info().access == Access::kInPlace ? 0 : chunk_bytes());
}

std::string ChunkedVolume::chunk_name(const Coords& cell) const {
  std::vector<std::string> start;
  for (const Box box = box_of(cell); const int64_t position : box.start) start.push_back(std::to_string(position));
  return fmt::format("the chunk at [{}]", list_text(start));
}

Coords ChunkedVolume::grid() const {
  Coords cells = info().shape;
  for (int axis = 0; axis < cells.rank(); ++axis) cells[axis] = ceil_div(cells[axis], info().chunk[axis]);
  return cells;
}

int64_t ChunkedVolume::index_of(const Coords& cell) const {
  const Coords cells = grid();
  int64_t index = 0;
  for (int axis = 0; axis < cell.rank(); ++axis) index = index * cells[axis] + cell[axis];
  return index;
}

Box ChunkedVolume::box_of(const Coords& cell) const {
  Box box{cell, info().chunk};
  for (int axis = 0; axis < cell.rank(); ++axis) box.start[axis] *= box.size[axis];
  return box;
}

void ChunkedVolume::for_each_cell(const Box& box, FunctionRef<void(const Coords&)> visit) const {
  if (box.empty()) return;
  Box cells = box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    cells.start[axis] = box.start[axis] / info().chunk[axis];
    cells.size[axis] = ceil_div(box.end(axis), info().chunk[axis]) - cells.start[axis];
  }
  for_each_tile(cells, Coords::filled(box.rank(), 1), [&](const Box& cell) { visit(cell.start); });
}

}  // namespace patchfeed
