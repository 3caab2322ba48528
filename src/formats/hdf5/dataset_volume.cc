#include "formats/hdf5/dataset_volume.h"

#include <cstring>

#include "base/error.h"
#include "formats/hdf5/metadata.h"

namespace patchfeed::hdf5 {
namespace {

using Sizes = std::array<hsize_t, kMaxRank>;

Sizes to_sizes(const Coords& coords) {
  Sizes sizes{};
  std::ranges::copy(coords, sizes.begin());
  return sizes;
}

Digest version_of(const Dataset& dataset) {
  Digest version = Digest().add(dataset.name.inner);
  for (const auto& [path, file] : dataset.files) version.add(file->version());
  // Chunks are cached by their number in the grid, and statistics by version.
  if (dataset.stored_shape != dataset.info.shape) version.add(shape_text(dataset.info.shape));
  if (dataset.info.declared_dtype) version.add(name_of(dataset.info.encoding.dtype));
  return version;
}

class DatasetVolume : public ChunkedVolume {
 public:
  DatasetVolume(Storage& storage, std::shared_ptr<DatasetPool> pool, const Dataset& dataset)
      : ChunkedVolume(storage, dataset.name.text(), dataset.info, version_of(dataset), {dataset.fill}),
        pool_(std::move(pool)),
        path_length_(dataset.name.file.size()),
        files_(dataset.files),
        open_bytes_(dataset.open_bytes) {
    pool_->admit(open_bytes_, name());
    if (files_.size() > 2) share_ = storage.budget.reserve(std::ssize(files_) * kKiB, name());
  }

  ~DatasetVolume() override {
    Session session(storage(), "");
    pool_->close(session, version());
  }

 protected:
  void check_now_and_then() const final {
    for (const auto& [path, file] : files_) file->check_now_and_then();
  }

  [[nodiscard]] const std::shared_ptr<const File>& main_file() const { return files_.front().second; }

  [[nodiscard]] bool is_local() const {
    return std::ranges::all_of(files_, [](const auto& entry) { return entry.second->is_local(); });
  }

  void with_dataset(FunctionRef<void(Session&, hid_t)> use) const {
    fetch_between_sessions([&] {
      Session session(storage(), "", &files_);
      try {
        use(session, pool_->dataset(session, version(), open_bytes_, [&] {
          const Id file = session.open_file(name().substr(0, path_length_));
          return session.own(H5Dopen2(file.get(), name().substr(path_length_ + 1).c_str(), H5P_DEFAULT));
        }));
        pool_->trim(session);
        session.check_sources_were_read(files_);
        // A path that is new to this volume may lead to other files than those that it describes.
        for (const auto& [path, file] : session.files()) {
          if (std::ranges::count(files_, file, &KnownFiles::value_type::second) == 0) file->fail_changed();
        }
      } catch (...) {
        // The library's state after a failed read is not to be trusted.
        pool_->close(session, version());
        throw;
      }
    });
  }

 private:
  std::shared_ptr<DatasetPool> pool_;
  size_t path_length_;
  KnownFiles files_;
  int64_t open_bytes_;
  Budget::Share share_;
};

class DirectVolume final : public DatasetVolume {
 public:
  DirectVolume(Storage& storage, std::shared_ptr<DatasetPool> pool, const Dataset& dataset, std::vector<Codec> codecs)
      : DatasetVolume(storage, std::move(pool), dataset),
        codecs_(std::move(codecs)),
        file_(dataset.chunk_file),
        raw_edge_chunks_(dataset.raw_edge_chunks),
        stored_shape_(dataset.stored_shape),
        places_key_(Digest(version()).add("places")) {}

 private:
  // A chunk's place, remembered in the block cache so that later reads need neither the lock nor an open file.
  struct Place {
    static constexpr int64_t kUnknown = 0;  // the superblock is there
    static constexpr int64_t kUnwritten = -1;
    int64_t offset = kUnknown;
    uint32_t size = 0;
    uint32_t skipped = 0;
  };
  static constexpr int64_t kPlacesInBlock = 256;

  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const int64_t index = index_of(cell);
    NonBlocking::note_use({places_key_, index / kPlacesInBlock});
    const auto block = storage().blocks.decoded({places_key_, index / kPlacesInBlock}, kPlacesInBlock * sizeof(Place),
                                                [](std::span<std::byte> out) { std::ranges::fill(out, std::byte{0}); });
    Place& place = reinterpret_cast<Place*>(block->memory.data())[index % kPlacesInBlock];
    const std::atomic_ref offset(place.offset);
    if (offset.load(std::memory_order_acquire) == Place::kUnknown) {
      with_dataset([&](Session& session, hid_t dataset) {
        if (offset.load(std::memory_order_relaxed) != Place::kUnknown) return;
        const Place found = ask_library(session, dataset, cell);
        place.size = found.size;
        place.skipped = found.skipped;
        offset.store(found.offset, std::memory_order_release);
      });
    }
    if (offset == Place::kUnwritten) return std::nullopt;
    return StoredChunk{{file_, offset, place.size}, place.skipped};
  }

  // The calls that give a chunk's address scan the whole index, and differ between versions on user blocks. Reading
  // a raw chunk does neither, so start that and note where it would read.
  Place ask_library(Session& session, hid_t dataset, const Coords& cell) const {
    const Box box = box_of(cell);
    const Sizes start = to_sizes(box.start);
    hsize_t size = 0;
    if (H5Dget_chunk_storage_size(dataset, start.data(), &size) < 0 && !Session::found_nothing())
      session.fail_with_last_error();
    if (size == 0) return {Place::kUnwritten};
    if (size > static_cast<hsize_t>(max_encoded_size(chunk_bytes()))) {
      throw ChunkFault(fmt::format("it takes {} bytes, far more than the {} that it holds", size, chunk_bytes()));
    }
    const Mapping untouched = Mapping::anonymous(static_cast<int64_t>(size));
    uint32_t skipped = 0;
    herr_t status = 0;
    const std::optional<Extent> extent = session.intercept_read(untouched.data(), [&] {
#if H5_VERS_MAJOR >= 2
      status = H5Dread_chunk1(dataset, H5P_DEFAULT, start.data(), &skipped, untouched.data());
#else
      status = H5Dread_chunk(dataset, H5P_DEFAULT, start.data(), &skipped, untouched.data());
#endif
    });
    if (status < 0 && Session::found_nothing()) return {Place::kUnwritten};
    session.check(status);
    if (!extent || extent->offset == 0 || extent->file != file_) throw ChunkFault("its address is invalid");
    if (raw_edge_chunks_ && !Box::whole(stored_shape_).contains(box)) skipped = ~0U;
    return {extent->offset, static_cast<uint32_t>(extent->size), skipped};
  }

  void decode(const Coords& /*cell*/, const StoredChunk& stored, std::span<std::byte> out) const override {
    decode_chunk(storage().blocks, codecs_, stored.skipped, stored.bytes, out);
  }

  [[nodiscard]] int64_t decoder_bytes() const override {
    return codecs_.empty() ? page_size() : decoding_bytes(codecs_, chunk_bytes());
  }

  std::vector<Codec> codecs_;
  std::shared_ptr<const File> file_;
  bool raw_edge_chunks_;
  Coords stored_shape_;
  Digest places_key_;
};

class LibraryVolume final : public DatasetVolume {
 public:
  LibraryVolume(Storage& storage, std::shared_ptr<DatasetPool> pool, const Dataset& dataset)
      : DatasetVolume(storage, std::move(pool), dataset), source_chunk_bytes_(dataset.source_chunk_bytes) {}

 private:
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& /*cell*/) const override {
    return StoredChunk{{main_file()}};
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& /*plan*/) const override {
    if (!is_local() && NonBlocking::active()) decode_now(cell);
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    // The library leaves the overhang alone, and unwritten elements too if the fill time is "never".
    const size_t element_size = size_of(info().encoding.dtype);
    for (size_t at = 0; at < out.size(); at += element_size) std::memcpy(&out[at], fill().data(), element_size);
    const Box box = intersect(box_of(cell), Box::whole(info().shape));
    with_dataset([&](Session& session, hid_t dataset) {
      const Id in_file = session.own(H5Dget_space(dataset));
      const Id in_memory = session.own(H5Screate_simple(box.rank(), to_sizes(info().chunk).data(), nullptr));
      const auto select = [&](const Id& space, const Sizes& start) {
        session.check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, start.data(), nullptr, to_sizes(box.size).data(),
                                          nullptr));
      };
      if (box.rank() > 0) {
        select(in_file, to_sizes(box.start));
        select(in_memory, {});
      }
      const Id type = memory_type_of(session, dataset);
      session.check(H5Dread(dataset, type.get(), in_memory.get(), in_file.get(), H5P_DEFAULT, out.data()));
    });
  }

  [[nodiscard]] int64_t decoder_bytes() const override {
    return 2 * kMiB + 3 * std::max(chunk_bytes(), source_chunk_bytes_);
  }

  int64_t source_chunk_bytes_;
};

}  // namespace

std::unique_ptr<Volume> make_dataset_volume(Storage& storage, std::shared_ptr<DatasetPool> pool, Dataset dataset) {
  dataset.info.access = dataset.codecs && dataset.codecs->empty() ? Access::kInPlace : Access::kDecoded;
  if (dataset.codecs) return std::make_unique<DirectVolume>(storage, std::move(pool), dataset, *dataset.codecs);
  return std::make_unique<LibraryVolume>(storage, std::move(pool), dataset);
}

}  // namespace patchfeed::hdf5
