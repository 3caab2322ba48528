#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "base/text.h"
#include "formats/chunked_volume.h"
#include "formats/dense_volume.h"
#include "formats/format.h"
#include "formats/picture/decoder.h"
#include "formats/place.h"
#include "formats/slice_order.h"
#include "formats/text_fields.h"

// PNG and JPEG, alone or as a folder of slices.
namespace patchfeed {
namespace picture {
namespace {

using Files = std::vector<std::shared_ptr<const File>>;

// A larger picture would crowd the memory cache, so it is unpacked into the disk cache.
constexpr int64_t kMaxChunkBytes = 8 * kMiB;
constexpr std::string_view kPngSignature = "\x89PNG";

bool has_signature(std::string_view head) {
  return head.starts_with(kPngSignature) || head.starts_with("\xff\xd8\xff");
}

std::unique_ptr<Decoder> decoder_for(const std::shared_ptr<const File>& file) {
  return file->read_text(0, 4) == kPngSignature ? make_png_decoder(file) : make_jpeg_decoder(file);
}

std::string kind_text(const Header& header) {
  return fmt::format("{}x{} with {} channels of {}{}", header.rows, header.columns, header.channels,
                     name_of(header.encoding.dtype), header.has_palette ? " and a palette" : "");
}

void decode_like(const Header& first, const std::shared_ptr<const File>& file, Decoder::RowSink sink) {
  const std::unique_ptr<Decoder> decoder = decoder_for(file);
  const Header header = decoder->read_header();
  if (kind_text(header) != kind_text(first)) {
    throw ChunkFault(fmt::format("it is {}, but the first slice is {}", kind_text(header), kind_text(first)));
  }
  if (header.decoder_bytes > std::max(first.decoder_bytes, 3 * kMaxChunkBytes)) {
    throw ChunkFault("it is large and interlaced or progressive, unlike the first slice");
  }
  decoder->read_rows(sink);
}

void naming_faults(const File& file, FunctionRef<void()> work) {
  try {
    work();
  } catch (const ChunkFault& fault) {
    fail(ErrorCode::kData, "{}: {}; restore the file from a good copy, or write it again", file.name(), fault.what());
  }
}

// Each picture is a chunk.
class PictureVolume final : public ChunkedVolume {
 public:
  PictureVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const Digest& version, Header first,
                Files files)
      : ChunkedVolume(storage, name, info, version, {}), first_(std::move(first)), files_(std::move(files)) {}

 private:
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const std::shared_ptr<const File>& file = files_[cell[0]];
    return StoredChunk{{file, 0, file->size()}};
  }

  void plan_stored(const Coords& /*cell*/, const StoredChunk& stored, ReadPlan& plan) const override {
    plan.ranges.push_back(stored.bytes);
  }

  void decode(const Coords& /*cell*/, const StoredChunk& stored, std::span<std::byte> out) const override {
    decode_like(first_, stored.bytes.file, [&](int64_t y, std::span<const std::byte> row) {
      std::ranges::copy(row, out.begin() + y * std::ssize(row));
    });
  }

  // A stat of each of thousands of slices would outweigh a read, so each read checks one, in turn.
  void check_now_and_then() const override { files_[next_checked_++ % files_.size()]->check_now_and_then(); }

  // Any further slice may be interlaced or progressive.
  [[nodiscard]] int64_t decoder_bytes() const override {
    return first_.decoder_bytes + (files_.size() > 1 ? 2 * chunk_bytes() : 0);
  }

  [[nodiscard]] std::string chunk_name(const Coords& cell) const override {
    return files_.size() > 1 ? "slice " + files_[cell[0]]->name() : "the picture";
  }

  Header first_;
  Files files_;
  mutable std::atomic<size_t> next_checked_ = 0;
};

ArrayInfo describe(const Header& header, int64_t slices) {
  ArrayInfo info{.format = std::string(header.format), .encoding = header.encoding, .spacing = header.spacing};
  if (slices > 0) info.shape.push_back(slices);
  if (slices > 0 && !info.spacing.empty()) info.spacing.insert(info.spacing.begin(), 0);
  info.shape.push_back(header.rows);
  info.shape.push_back(header.columns);
  if (header.channels > 1) {
    info.channel_axis = info.shape.rank();
    info.shape.push_back(header.channels);
    if (!info.spacing.empty()) info.spacing.push_back(0);
  }
  name_image_axes(info);
  info.is_label = header.has_palette;
  if (header.has_palette) info.notes.emplace_back("values are indices into its palette");
  info.codec = lowercase(header.format);
  info.held_bytes = slices * Probe::kBytesForAFile;
  return info;
}

DiskCache::Recipe unpacking(const Header& first, const Files& files) {
  const auto build = [first, files](DiskCache::Write write, Heartbeat heartbeat) {
    int64_t rows = 0;
    for (const std::shared_ptr<const File>& file : files) {
      naming_faults(*file, [&] {
        decode_like(first, file, [&](int64_t /*y*/, std::span<const std::byte> row) {
          heartbeat();
          write(rows++ * std::ssize(row), row);
        });
      });
      file->check_unchanged();
    }
  };
  return {.kind = "raw",
          .size = std::ssize(files) * first.rows * first.row_bytes(),
          .build = build,
          .memory = first.decoder_bytes,
          .remote_mount = remote_mount(files[0]->mount(), files[0]->is_local())};
}

std::unique_ptr<Volume> open(const Probe& probe, Files files) {
  const std::string& name = probe.name.file;
  Header first;
  naming_faults(*files[0], [&] { first = decoder_for(files[0])->read_header(); });
  ArrayInfo info = describe(first, probe.file ? 0 : std::ssize(files));
  (void)info.checked_bytes(name);
  // No PNG or JPEG shrinks by more, so a file that claims to must not get the memory.
  constexpr int64_t kMostShrinking = 10'000;
  if (first.rows * first.row_bytes() / kMostShrinking > files[0]->size()) {
    fail(ErrorCode::kData, "{}: is too short for {}; copy or write it again", files[0]->name(), kind_text(first));
  }
  Digest version = Digest().add("picture 1").add(info.shape.rank());
  for (const std::shared_ptr<const File>& file : files) version.add(file->version());
  if (first.rows * first.row_bytes() > kMaxChunkBytes) {
    info.access = Access::kUnpacked;
    DiskCache::Recipe recipe = unpacking(first, files);
    recipe.key = version;
    recipe.source = name;
    return make_unpacked_volume(probe.storage, name, info, std::move(recipe));
  }
  info.access = Access::kDecoded;
  info.chunk = info.shape;
  if (!probe.file) info.chunk[0] = 1;
  return std::make_unique<PictureVolume>(probe.storage, name, info, version, first, std::move(files));
}

// By name: a damaged slice must be an error, not a file to pass over.
std::vector<std::string> slice_names(const Probe& probe) {
  std::vector<std::string> names = names_in_folder(probe, probe.name.file);
  std::erase_if(names, [](const std::string& name) {
    const std::string lower = lowercase(name);
    return !lower.ends_with(".png") && !lower.ends_with(".jpg") && !lower.ends_with(".jpeg");
  });
  return names;
}

std::unique_ptr<Volume> open_slices(const Probe& probe) {
  std::vector<std::string> names = slice_names(probe);
  sort_slices(names, probe.name.file);
  probe.memory.add(std::ssize(names) * Probe::kBytesForAFile);
  Files files;
  for (const std::string& name : names) files.push_back(probe.storage.files.open(probe.name.file + "/" + name));
  return open(probe, std::move(files));
}

}  // namespace
}  // namespace picture

const Format kPictureFormat{"PNG, JPEG", [](const Probe& probe) { return picture::has_signature(probe.head); },
                            [](const Probe& probe) {
                              probe.require_unpacked("PNG or JPEG");
                              return picture::open(probe, {probe.file});
                            }};
const Format kPictureSlicesFormat{"PNG or JPEG slices",
                                  [](const Probe& probe) { return !picture::slice_names(probe).empty(); },
                                  picture::open_slices};

}  // namespace patchfeed
