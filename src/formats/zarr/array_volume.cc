#include "formats/zarr/array_volume.h"

#include <cstring>

#include "base/error.h"
#include "formats/chunked_volume.h"

namespace patchfeed::zarr {
namespace {

constexpr int64_t kIndexEntryBytes = 16;
constexpr int64_t kMaxIndexBytes = 64 * kMiB;

Coords divide(Coords whole, const Coords& part) {
  for (int axis = 0; axis < whole.rank(); ++axis) whole[axis] /= part[axis];
  return whole;
}

Coords file_grid_of(const Array& array) {
  Coords files = array.info.shape;
  for (int axis = 0; axis < files.rank(); ++axis) files[axis] = ceil_div(files[axis], array.file_chunk[axis]);
  return files;
}

ChunkNames names_of(const Array& array) {
  const Coords files = file_grid_of(array);
  const auto name_of = [files, prefix = array.key_prefix, separator = array.key_separator](int64_t number) {
    std::string name = prefix ? "c" : "";
    for (const Coords position = unravel(number, files); const int64_t index : position) {
      if (!name.empty()) name += separator;
      name += std::to_string(index);
    }
    return name.empty() ? "0" : name;
  };
  const int64_t bytes = std::max<int64_t>(0, checked_product(array.info.chunk, size_of(array.info.encoding.dtype)));
  return {files.product(), name_of, files.rank(), array.shardings.empty() ? max_encoded_size(bytes) : File::kPageBytes};
}

class ArrayVolume final : public ChunkedVolume {
 public:
  ArrayVolume(Storage& storage, const std::string& name, const Array& array, const Digest& version,
              std::shared_ptr<ChunkSource> files)
      : ChunkedVolume(storage, name, array.info, version, {array.fill, array.order, true}),
        document_(array.document),
        file_chunk_(array.file_chunk),
        file_grid_(file_grid_of(array)),
        shardings_(array.shardings),
        codecs_(array.codecs),
        name_of_(names_of(array).name_of),
        files_(std::move(files)) {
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
  }

  [[nodiscard]] const Digest& version() const override { return files_->whole_version(Volume::version()); }

 private:
  [[nodiscard]] int64_t file_of(const Coords& cell) const {
    const Coords position = divide(box_of(cell).start, file_chunk_);
    int64_t number = 0;
    for (int axis = 0; axis < position.rank(); ++axis) number = number * file_grid_[axis] + position[axis];
    return number;
  }

  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    if (shardings_.empty()) return "chunk " + name_of_(file_of(cell));
    return fmt::format("{} of shard {}", ChunkedVolume::chunk_name(cell), name_of_(file_of(cell)));
  }

  [[nodiscard]] std::optional<uint64_t> file_version(const Coords& cell) const override {
    return files_->version(file_of(cell));
  }

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const std::optional<Member> file = files_->open(file_of(cell));
    if (!file) return std::nullopt;
    // An archive's deflate is the last codec, and it stores what that would not shrink.
    if (files_->has_deflated()) return StoredChunk{file->bytes, file->is_deflated ? 0 : 1U << (codecs_.size() - 1)};
    std::optional<Extent> extent = file->bytes;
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
      shard.file->check_unchanged();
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
    decode_chunk(storage().blocks, codecs_, stored.skipped, stored.bytes, out);
  }

  void check_now_and_then() const override { document_->check_now_and_then(); }

  [[nodiscard]] int64_t decoder_bytes() const override {
    const int64_t for_index = index_bytes_ + max_encoded_size(index_bytes_);
    return std::max(for_index, codecs_.empty() ? 0 : decoding_bytes(codecs_, chunk_bytes()));
  }

  std::shared_ptr<const File> document_;
  Coords file_chunk_;
  Coords file_grid_;
  std::vector<Sharding> shardings_;
  std::vector<Codec> codecs_;
  std::function<std::string(int64_t)> name_of_;
  std::shared_ptr<ChunkSource> files_;
  int64_t index_bytes_ = 0;  // of the largest
};

}  // namespace

std::unique_ptr<Volume> make_array_volume(const Tree& tree, const std::string& folder, const std::string& name,
                                          Array array) {
  ArrayInfo& info = array.info;
  (void)info.checked_bytes(name);
  std::shared_ptr<ChunkSource> files = tree.chunks(folder, array.document, names_of(array));
  if (files->has_deflated() && !array.shardings.empty()) {
    fail(ErrorCode::kData,
         "{}: its shards are deflated, so no chunk can be read alone; unzip it, or pack it again with zip -0", name);
  }
  if (files->has_deflated()) array.codecs.push_back({CodecKind::kDeflate});
  info.codec = codecs_text(array.codecs);
  info.access = array.codecs.empty() ? Access::kInPlace : Access::kDecoded;
  Digest version = Digest(array.document->version()).add(tree.real_path(folder));
  // Statistics are cached by version, and neither of these need follow from the array's own document.
  version.add(array.key_separator);
  if (info.declared_dtype) version.add(name_of(info.encoding.dtype));
  return std::make_unique<ArrayVolume>(tree.storage(), name, array, version, std::move(files));
}

}  // namespace patchfeed::zarr
