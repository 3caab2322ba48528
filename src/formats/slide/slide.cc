#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "cache/work_buffer.h"
#include "formats/chunked_volume.h"
#include "formats/format.h"
#include "formats/slide/slide_files.h"
#include "formats/slide/slide_pool.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace slide {
namespace {

constexpr std::string_view kLevelPrefix = "/level/";
constexpr int64_t kSide = 256;  // of a chunk
constexpr int64_t kChunkBytes = kSide * kSide * 3;
// OpenSlide's cache of tiles, and what its process, its decoders and the heap's gaps add.
constexpr int64_t kSlideBytes = 44 * kMiB;

// One level of a slide. Lookups hold it, since they may outlive the volume. Thread-safe.
class Source {
 public:
  Source(const Probe& probe, size_t level)
      : storage_(probe.storage), name_(probe.name.file), files_(SlideFiles::of(probe)), level_(level) {
    for (const auto& [name, file] : files_.named) version_.add(name).add(file ? file->version() : Digest());
    // Each record of an index becomes a tile's entry in a table.
    bytes_ = kSlideBytes + 16 * files_.index_bytes;
    pool_->admit(bytes_, name_);
    use([&](const OpenSlide& slide) { header_ = slide.header(); });
    if (level >= header_.level_count) {
      fail(ErrorCode::kData, "{}: has no array {}; it has {} levels, from {}0 on", name_, probe.name.inner,
           header_.level_count, kLevelPrefix);
    }
  }

  [[nodiscard]] const Header& header() const { return header_; }
  [[nodiscard]] const std::shared_ptr<const File>& file() const { return files_.named[0].second; }
  [[nodiscard]] Digest version() const { return Digest(version_).add("slide").add(static_cast<int64_t>(level_)); }
  [[nodiscard]] int64_t held_bytes() const {
    return std::ssize(files_.named) * Probe::kBytesForAFile + static_cast<int64_t>(sizeof(Header));
  }

  // A file that a worker must not wait for, or null.
  [[nodiscard]] const File* remote_file() const {
    const auto remote =
        std::ranges::find_if(files_.named, [](const auto& one) { return one.second && !one.second->is_local(); });
    return remote == files_.named.end() ? nullptr : remote->second.get();
  }

  // What the scanner left out becomes the slide's background.
  void read_chunk(const Coords& cell, std::span<std::byte> out) const {
    const WorkBuffer buffer(storage_.blocks, kSide * kSide * 4);
    const std::span pixels(reinterpret_cast<uint32_t*>(buffer.bytes().data()), kSide * kSide);
    const auto corner = [&](int axis) {
      return std::llround(static_cast<double>(cell[axis] * kSide) * header_.levels[level_].downsample);
    };
    use([&](const OpenSlide& slide) { slide.read(static_cast<int>(level_), corner(1), corner(0), kSide, pixels); });
    std::byte* to = out.data();
    for (const uint32_t pixel : pixels) {
      const uint32_t clear = 255 - (pixel >> 24U);
      for (const unsigned shift : {16U, 8U, 0U}) {
        *to++ = static_cast<std::byte>((pixel >> shift & 255U) +
                                       ((header_.background >> shift & 255U) * clear + 127) / 255);
      }
    }
  }

 private:
  // OpenSlide opens the files anew for each read, so what it read counts only if they are still the same.
  void use(FunctionRef<void(const OpenSlide&)> work) const {
    const auto open = [&](OpenSlide& slide) {
      files_.check_names(storage_.files);
      slide.open(files_.path, name_, bytes_);
    };
    // Its process may have been killed, or hurt by another slide, so only a second end counts.
    for (const bool is_last : {false, true}) {
      try {
        return pool_->use(version_, bytes_, name_, open, [&](const OpenSlide& slide) {
          work(slide);
          files_.check_names(storage_.files);
        });
      } catch (const OpenSlide::Ended&) {
        if (is_last) fail(ErrorCode::kData, "{}: OpenSlide crashes on it; copy or export the slide again", name_);
      }
    }
  }

  Storage& storage_;
  std::string name_;
  SlideFiles files_;
  size_t level_;
  Digest version_;
  int64_t bytes_ = 0;
  std::shared_ptr<SlidePool> pool_ = SlidePool::of(storage_.budget);
  Header header_;
};

class SlideVolume final : public ChunkedVolume {
 public:
  SlideVolume(Storage& storage, const std::string& name, const ArrayInfo& info, std::shared_ptr<const Source> source)
      : ChunkedVolume(storage, name, info, source->version(), {}),
        source_(std::move(source)),
        remote_(source_->remote_file()) {}

 private:
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& /*cell*/) const override {
    return StoredChunk{{source_->file()}};
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& plan) const override {
    if (remote_ == nullptr) return;
    plan.blocks.push_back(fetched_key(cell));
    if (!storage().blocks.contains(fetched_key(cell))) plan.lookups.push_back(lookup(cell));
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    if (remote_ == nullptr || !NonBlocking::active()) return source_->read_chunk(cell, out);
    const std::shared_ptr<const Block> fetched = storage().blocks.find(fetched_key(cell));
    if (!fetched) throw NotFetched(lookup(cell));
    std::memcpy(out.data(), fetched->memory.data(), out.size());
  }

  [[nodiscard]] BlockKey fetched_key(const Coords& cell) const {
    return {Digest(version()).add("fetched"), index_of(cell)};
  }

  // On a mount that may hang, one of its own threads calls OpenSlide.
  [[nodiscard]] ReadPlan::Lookup lookup(const Coords& cell) const {
    return {remote_->mount(),
            [&blocks = storage().blocks, source = source_, cell, key = fetched_key(cell), name = name()] {
              std::shared_ptr<Block> block = blocks.contains(key) ? nullptr : blocks.allocate(kChunkBytes);
              try {
                if (block) source->read_chunk(cell, block->memory.bytes());
              } catch (const ChunkFault& fault) {
                fail(ErrorCode::kData, "{}: {}; restore the file from a good copy", name, fault.what());
              }
              if (block) blocks.insert(key, std::move(block));
              return std::shared_ptr<const File>();
            }};
  }

  void check_now_and_then() const override { source_->file()->check_now_and_then(); }
  [[nodiscard]] int64_t decoder_bytes() const override { return 4 * kMiB; }

  std::shared_ptr<const Source> source_;
  const File* remote_;
};

ArrayInfo describe(const Probe& probe, const Header& header, size_t level) {
  const Header::Level& own = header.levels[level];
  ArrayInfo info{.format = fmt::format("{} slide", vendor_of(probe)),
                 .shape = {own.height, own.width, 3},
                 .channel_axis = 2,
                 .axes = {axis_named("y"), axis_named("x"), axis_named("c")},
                 .access = Access::kDecoded,
                 .chunk = {kSide, kSide, 3},
                 .codec = "OpenSlide"};
  if (const auto [across, down] = header.microns; across > 0 && down > 0) {
    const double shift = (own.downsample - 1) / 2;
    info.spacing = {down * own.downsample, across * own.downsample, 0};
    info.unit = unit_named("um");
    info.affine = {{{info.spacing[1], 0, 0, across * shift}, {0, info.spacing[0], 0, down * shift}, {0, 0, 1, 0}}};
    info.is_placeholder = true;
  }
  for (size_t number = level + 1; number < header.level_count; ++number) {
    const Header::Level& coarse = header.levels[number];
    const double scale = coarse.downsample / own.downsample;
    info.levels.push_back({{probe.name.file, fmt::format("{}{}", kLevelPrefix, number)},
                           {coarse.height, coarse.width, 3},
                           {scale, scale, 1},
                           {(scale - 1) / 2, (scale - 1) / 2, 0}});
  }
  return info;
}

// A number alone, as in FILE:/0, names the pages of a TIFF file as they are stored.
bool matches(const Probe& probe) {
  return (probe.name.inner.empty() || probe.name.inner.starts_with(kLevelPrefix)) && !vendor_of(probe).empty();
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::string& name = probe.name.file;
  require_openslide(name, vendor_of(probe));
  if (!probe.file->descriptor()) {
    fail(ErrorCode::kData,
         "{}: is a {} slide, which OpenSlide reads only from a file system; copy it to one, or mount it", name,
         vendor_of(probe));
  }
  const std::string_view inner = probe.name.inner;
  const size_t level = inner.empty() ? 0 : parse_number<size_t>(inner.substr(kLevelPrefix.size())).value_or(SIZE_MAX);
  auto source = std::make_shared<const Source>(probe, level);
  ArrayInfo info = describe(probe, source->header(), level);
  info.held_bytes = source->held_bytes();
  return std::make_unique<SlideVolume>(probe.storage, probe.name.text(), info, std::move(source));
}

}  // namespace
}  // namespace slide

const Format kSlideFormat{"whole slides", slide::matches, slide::open,
                          [](const Probe&) { return std::vector<std::string>{""}; },
                          [](const Probe&) { return std::optional<std::string>(""); }};

}  // namespace patchfeed
