#include "formats/zarr/array_volume.h"

#include <cstring>
#include <mutex>

#include "base/error.h"
#include "cache/stamp.h"
#include "formats/chunked_volume.h"
#include "formats/zarr/chunk_files.h"
#include "formats/zarr/metadata.h"

namespace patchfeed::zarr {
namespace {

constexpr int64_t kIndexEntryBytes = 16;
constexpr int64_t kMaxIndexBytes = 64 * kMiB;

Coords divide(Coords whole, const Coords& part) {
  for (int axis = 0; axis < whole.rank(); ++axis) whole[axis] /= part[axis];
  return whole;
}

class ArrayVolume final : public ChunkedVolume {
 public:
  ArrayVolume(Storage& storage, const std::string& folder, const std::string& name, const Array& array)
      : ChunkedVolume(storage, name, array.info, Digest(array.document->version()).add(storage.store->resolve(folder)),
                      {array.fill, array.order, true}),
        document_(array.document),
        file_chunk_(array.file_chunk),
        shardings_(array.shardings),
        codecs_(array.codecs),
        key_prefix_(array.key_prefix),
        key_separator_(array.key_separator),
        files_(std::make_shared<ChunkFiles>(storage.files, folder, *document_, file_grid().product())) {
    Coords shard = file_chunk_;
    for (const Sharding& sharding : shardings_) {
      const int64_t bytes =
          checked_product(divide(std::exchange(shard, sharding.inner), sharding.inner), kIndexEntryBytes);
      if (bytes < 0 || bytes > kMaxIndexBytes) {
        fail(ErrorCode::kData,
             "{}: a shard's index exceeds the limit of {}; write it again with fewer chunks in a shard", name,
             bytes_text(kMaxIndexBytes));
      }
      index_bytes_ = std::max(index_bytes_, bytes);
    }
    if (StampRecorder::active()) stamp_chunks();
  }

  [[nodiscard]] const Digest& version() const override {
    const std::lock_guard lock(version_mutex_);
    if (!whole_version_) {
      const uint64_t files = files_->sum_of_versions(info().shape.rank());
      whole_version_ = Digest(Volume::version()).add(static_cast<int64_t>(files));
    }
    return *whole_version_;
  }

 private:
  // Writing chunks leaves the metadata as it was. There may be millions, so beyond a few only a sample is looked at.
  void stamp_chunks() const {
    constexpr int64_t kMostFiles = 64;
    const Coords files = file_grid();
    const int64_t count = files.product();
    for (int64_t nth = 0; nth < std::min(count, kMostFiles); ++nth) {
      // At random, since even steps could keep to one empty edge.
      const auto index = count <= kMostFiles ? nth : static_cast<int64_t>(Digest().add(nth).low() % count);
      Coords cell = unravel(index, files);
      for (int axis = 0; axis < cell.rank(); ++axis) cell[axis] *= file_chunk_[axis] / info().chunk[axis];
      files_->stamp(key_of(cell));
    }
  }

  [[nodiscard]] Coords file_grid() const {
    Coords files = info().shape;
    for (int axis = 0; axis < files.rank(); ++axis) files[axis] = ceil_div(files[axis], file_chunk_[axis]);
    return files;
  }

  [[nodiscard]] ChunkFiles::Key key_of(const Coords& cell) const {
    const Coords files = file_grid();
    const Coords position = divide(box_of(cell).start, file_chunk_);
    ChunkFiles::Key key{0, key_prefix_ ? "c" : ""};
    for (int axis = 0; axis < position.rank(); ++axis) {
      key.number = key.number * files[axis] + position[axis];
      if (!key.name.empty()) key.name += key_separator_;
      key.name += std::to_string(position[axis]);
    }
    if (key.name.empty()) key.name = "0";
    return key;
  }

  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    if (shardings_.empty()) return "chunk " + key_of(cell).name;
    return fmt::format("{} of shard {}", ChunkedVolume::chunk_name(cell), key_of(cell).name);
  }

  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& cell) const override {
    return files_->version(key_of(cell));
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const std::shared_ptr<const File> file = files_->open(key_of(cell));
    if (!file) return std::nullopt;
    std::optional<Extent> extent = Extent{file, 0, file->size()};
    const Coords start = box_of(cell).start;
    const Coords* shard = &file_chunk_;
    for (const Sharding& sharding : shardings_) {
      extent = part_of_shard(*extent, *std::exchange(shard, &sharding.inner), sharding, start);
      if (!extent) return std::nullopt;
    }
    return StoredChunk{*extent};
  }

  [[nodiscard]] std::optional<Extent> part_of_shard(const Extent& shard, const Coords& shape, const Sharding& sharding,
                                                    const Coords& start) const {
    const Coords parts = divide(shape, sharding.inner);
    const int64_t index_bytes = parts.product() * kIndexEntryBytes;
    const int64_t stored_bytes = index_bytes + 4 * std::ssize(sharding.index_checksums);
    if (shard.size < stored_bytes) throw ChunkFault("the shard is shorter than its index");
    const int64_t index_offset = shard.offset + (sharding.index_first ? 0 : shard.size - stored_bytes);
    const Digest owner = Digest(shard.file->version()).add(Volume::version()).add(&sharding - shardings_.data());
    NonBlocking::note_use({owner, index_offset});
    const auto index = storage().blocks.decoded({owner, index_offset}, index_bytes, [&](std::span<std::byte> out) {
      try {
        decode_chunk(storage().blocks, sharding.index_checksums, 0, {shard.file, index_offset, stored_bytes}, out);
      } catch (const ChunkFault& fault) {
        throw ChunkFault(fmt::format("the shard's index is damaged or cut off: {}", fault.what()));
      }
    });
    int64_t place = 0;
    for (const int64_t entry : sharding.order) {
      const auto axis = static_cast<int>(entry);
      place = place * parts[axis] + start[axis] % shape[axis] / sharding.inner[axis];
    }
    std::array<uint64_t, 2> entry{};
    std::memcpy(entry.data(), index->memory.data() + place * kIndexEntryBytes, kIndexEntryBytes);
    if (sharding.index_swapped) entry = {__builtin_bswap64(entry[0]), __builtin_bswap64(entry[1])};
    const auto [offset, size] = entry;
    if (offset == UINT64_MAX && size == UINT64_MAX) return std::nullopt;
    const auto available = static_cast<uint64_t>(shard.size);
    if (offset > available || size > available - offset) throw ChunkFault("it lies beyond the shard's end");
    return Extent{shard.file, shard.offset + static_cast<int64_t>(offset), static_cast<int64_t>(size)};
  }

  void decode(const Coords& /*cell*/, const StoredChunk& stored, std::span<std::byte> out) const override {
    decode_chunk(storage().blocks, codecs_, 0, stored.bytes, out);
  }

  void check_unchanged() const override { document_->check_unchanged(); }

  [[nodiscard]] int64_t decoder_bytes() const override {
    const int64_t for_index = index_bytes_ + max_encoded_size(index_bytes_);
    return std::max(for_index, codecs_.empty() ? 0 : decoding_bytes(codecs_, chunk_bytes()));
  }

  std::shared_ptr<const File> document_;
  Coords file_chunk_;
  std::vector<Sharding> shardings_;
  std::vector<Codec> codecs_;
  bool key_prefix_;
  char key_separator_;
  std::shared_ptr<ChunkFiles> files_;
  int64_t index_bytes_ = 0;  // of the largest
  mutable std::mutex version_mutex_;
  mutable std::optional<Digest> whole_version_;
};

}  // namespace

std::unique_ptr<Volume> open_array(Storage& storage, const std::string& folder, const std::string& name) {
  return std::make_unique<ArrayVolume>(storage, folder, name, read_array(storage, folder, name));
}

}  // namespace patchfeed::zarr
