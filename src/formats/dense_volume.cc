#include "formats/dense_volume.h"

#include <libdeflate.h>

#include "base/error.h"
#include "cache/disk_copy.h"

namespace patchfeed {
namespace {

constexpr int64_t kBufferBytes = 512 * kKiB;
constexpr int64_t kInflaterBytes = 256 * kKiB;
constexpr int64_t kBzip2StateBytes = 4 * kMiB;
constexpr int64_t kBytesForAPart = kKiB;

[[noreturn]] void fail_truncated(const std::string& name, int64_t needed, const std::string& found) {
  fail(ErrorCode::kData, "{}: truncated: its header calls for {} bytes, but {}; copy or write the file again", name,
       needed, found);
}

std::unique_ptr<Unpacker> open_stream(const DenseData& part, DType dtype) {
  // Only a packed stream has a checksum at its end to read on for.
  const int64_t size = part.packing == Packing::kNone ? part.offset + part.bytes : part.stream_size;
  return make_unpacker(part.packing, {part.file, part.stream_start, size}, dtype);
}

void unpack(const DenseData& part, DType dtype, int64_t base, DiskCache::Write write, Heartbeat heartbeat) {
  const Mapping buffer = Mapping::anonymous(kBufferBytes);
  // Reads past the array to the stream's end, where its checksum is, and returns the stream's length.
  const auto scan = [&](FunctionRef<void(int64_t, int64_t)> use) {
    const std::unique_ptr<Unpacker> stream = open_stream(part, dtype);
    int64_t position = 0;
    while (const int64_t count = stream->read(buffer.bytes())) {
      use(std::exchange(position, position + count), count);
      heartbeat();
    }
    return position;
  };
  int64_t offset = part.offset;
  if (offset == DenseData::kAtEnd) offset = std::max<int64_t>(0, scan([](int64_t, int64_t) {}) - part.bytes);
  uint32_t crc32 = 0;
  const int64_t length = scan([&](int64_t position, int64_t count) {
    const int64_t first = std::max(position, offset);
    const int64_t end = std::min(position + count, offset + part.bytes);
    if (first < end) write(base + first - offset, buffer.bytes().subspan(first - position, end - first));
    if (part.crc32) crc32 = libdeflate_crc32(crc32, buffer.data(), count);
  });
  if (length < offset + part.bytes) {
    fail_truncated(part.file->name(), offset + part.bytes, fmt::format("it unpacks to {}", length));
  }
  if (part.crc32 && crc32 != *part.crc32) {
    fail(ErrorCode::kData, "{}: the packed data is damaged (wrong checksum); copy or write the file again",
         part.file->name());
  }
  part.file->check_unchanged();
}

Digest version_of(const DenseArray& array) {
  Digest version;
  if (array.header) version.add(array.header->version());
  for (const DenseData& part : array.parts) {
    version.add(part.file->version()).add(part.stream_start).add(part.offset).add(part.bytes);
  }
  return version;
}

class DenseVolume : public Volume {
 public:
  [[nodiscard]] int64_t mappable_bytes() const final { return info().shape.product() * size_of(info().encoding.dtype); }

 protected:
  DenseVolume(const std::string& name, const ArrayInfo& info, const DenseArray& array, const Digest& version)
      : Volume(name, info, version), header_share_(array.share), strides_(array.strides) {}

  [[nodiscard]] StridedLayout layout_at(int64_t offset) const {
    return {offset, strides_, size_of(info().encoding.dtype)};
  }

 private:
  std::shared_ptr<const Budget::Share> header_share_;
  Coords strides_;
};

class InPlaceVolume final : public DenseVolume {
 public:
  InPlaceVolume(const std::string& name, const ArrayInfo& info, const DenseArray& array, const Digest& version)
      : DenseVolume(name, info, array, version),
        file_(array.parts[0].file),
        layout_(layout_at(array.parts[0].stream_start + array.parts[0].offset)) {}

  void read(const Box& box, Reader& reader, PieceSink sink) const override { reader.read(*file_, layout_, box, sink); }
  void plan(const Box& box, ReadPlan& plan) const override {
    if (!plan.blocks_only) plan_ranges(file_, layout_, box, plan);
  }

 private:
  std::shared_ptr<const File> file_;
  StridedLayout layout_;
};

// `file`, which keeps the others alive too.
std::shared_ptr<const File> holding(const std::shared_ptr<const File>& file, const std::shared_ptr<DiskCopy>& copy,
                                    const std::shared_ptr<const void>& admission) {
  return {std::make_shared<std::array<std::shared_ptr<const void>, 3>>(
              std::array<std::shared_ptr<const void>, 3>{copy, admission, file}),
          file.get()};
}

// Read from a copy in the disk cache, which is unpacked when a read needs it and may be evicted between reads.
class UnpackedVolume final : public DenseVolume {
 public:
  UnpackedVolume(Storage& storage, const std::string& name, const ArrayInfo& info, const DenseArray& array,
                 DiskCache::Recipe recipe)
      : DenseVolume(name, info, array, recipe.key),
        storage_(storage),
        remote_mount_(recipe.remote_mount),
        copy_(storage.disk_cache.copy(std::move(recipe), storage.budget)) {}

  [[nodiscard]] std::optional<DiskCache::Recipe> recipe_in_c_order() const {
    if (layout_at(0).strides != c_strides(info().shape, size_of(info().encoding.dtype))) return std::nullopt;
    return copy_->recipe();
  }

  bool prepare(Heartbeat /*heartbeat*/) override { return storage_.disk_cache.copies_fit(); }

  [[nodiscard]] bool warm(int /*threads*/, Heartbeat heartbeat) const override {
    const Extent held = unpacked(heartbeat);
    return !copy_->is_temporary();
  }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (!NonBlocking::active()) {
      const Extent extent = unpacked([] {});
      return reader.read(*extent.file, layout_at(extent.offset), box, sink);
    }
    const Extent extent = copy_->find();
    if (!extent.file) throw NotFetched(lookup(nullptr));
    try {
      reader.read(*extent.file, layout_at(extent.offset), box, sink);
    } catch (const DiskCopy::Removed&) {
      copy_->forget(*extent.file);
      throw NotFetched(lookup(nullptr));
    }
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    if (plan.blocks_only) return;
    const std::shared_ptr<const void> admission = plan.ahead ? copy_->admit_ahead() : nullptr;
    const bool may_hold = !plan.ahead || admission;
    const Extent extent = copy_->find();
    if (is_readable(*copy_, extent)) {
      plan_ranges(extent.file, layout_at(extent.offset), box, plan);
      const bool is_held = !plan.held.empty() && plan.held.back() == extent.file;
      if (may_hold && !is_held) plan.held.push_back(holding(extent.file, copy_, admission));
    } else if (may_hold) {
      plan.lookups.push_back(lookup(admission));
      plan.complete = false;
    }
  }

 private:
  // Opens the file, so that a removal shows before anything is read.
  static bool is_readable(DiskCopy& copy, const Extent& extent) {
    try {
      return extent.file && extent.file->descriptor();
    } catch (const DiskCopy::Removed&) {
      copy.forget(*extent.file);
      return false;
    }
  }

  static Extent require(DiskCopy& copy, Heartbeat heartbeat) {
    constexpr int kMostAttempts = 8;
    Extent extent = copy.require(heartbeat);
    for (int attempt = 1; attempt < kMostAttempts && !is_readable(copy, extent); ++attempt) {
      extent = copy.require(heartbeat);
    }
    return extent;
  }

  [[nodiscard]] Extent unpacked(Heartbeat heartbeat) const {
    copy_->keep_for_this_thread();
    return require(*copy_, heartbeat);
  }

  // It has a lane of its own, so that the threads which wait for their turn to unpack hold up no reads.
  [[nodiscard]] ReadPlan::Lookup lookup(const std::shared_ptr<const void>& admission) const {
    const auto run = [copy = copy_, admission, alive = std::weak_ptr(alive_)]() -> std::shared_ptr<const File> {
      struct Abandoned {};
      const auto heartbeat = [&] {
        if (alive.expired()) throw Abandoned();
      };
      try {
        return holding(require(*copy, heartbeat).file, copy, admission);
      } catch (const Abandoned&) {
        return nullptr;
      }
    };
    return {Digest().add("unpacking").add(static_cast<int64_t>(remote_mount_)).low(), run};
  }

  Storage& storage_;
  const uint64_t remote_mount_;
  std::shared_ptr<DiskCopy> copy_;
  const std::shared_ptr<const void> alive_ = std::make_shared<char>();
};

DiskCache::Recipe recipe_for(Budget& budget, const std::string& name, const ArrayInfo& info, const DenseArray& array,
                             const Digest& version) {
  struct Parts {
    Budget::Share share;
    std::vector<DenseData> all;
  };
  auto parts = std::make_shared<Parts>(Parts{{}, array.parts});
  if (parts->all.size() > 1) parts->share = budget.reserve(std::ssize(parts->all) * kBytesForAPart, name);
  const DenseData& first = parts->all[0];
  const int64_t memory = kBufferBytes + (first.packing == Packing::kBzip2 ? kBzip2StateBytes : kInflaterBytes);
  const auto build = [parts, dtype = info.encoding.dtype](DiskCache::Write write, Heartbeat beat) {
    int64_t base = 0;
    for (const DenseData& part : parts->all) unpack(part, dtype, std::exchange(base, base + part.bytes), write, beat);
  };
  return {version,
          "raw",
          name,
          info.checked_bytes(name),
          build,
          memory,
          remote_mount(first.file->mount(), first.file->is_local())};
}

// Cuts the stream to its file, and refuses elements that it cannot hold.
void fit_to_file(DenseData& part, const std::string& name) {
  if (part.offset < DenseData::kAtEnd || part.offset > kMaxCount || part.stream_start < 0 ||
      part.stream_start > kMaxCount || part.stream_size < 0) {
    fail(ErrorCode::kData, "{}: its header gives an impossible data offset; write the file again", name);
  }
  const bool packed = part.packing != Packing::kNone;
  part.stream_size = std::clamp<int64_t>(part.file->size() - part.stream_start, 0, part.stream_size);
  if (part.offset == DenseData::kAtEnd && !packed) part.offset = std::max<int64_t>(0, part.stream_size - part.bytes);
  const int64_t needed = std::max<int64_t>(0, part.offset) + part.bytes;
  if (needed <= max_unpacked_size(part.packing, part.stream_size)) return;
  const std::string holder = part.file->name() == name ? "the file" : part.file->name();
  fail_truncated(name, part.stream_start + needed,
                 fmt::format("{} has {}{}", holder, part.stream_start + part.stream_size, packed ? ", packed" : ""));
}

}  // namespace

Coords fortran_strides(const ArrayInfo& info) {
  Coords strides = info.shape;
  // Unsigned, since the shape has not been checked yet.
  uint64_t stride = size_of(info.encoding.dtype);
  for (int axis = 0; axis < info.shape.rank(); ++axis) {
    strides[axis] = static_cast<int64_t>(std::exchange(stride, stride * info.shape[axis]));
  }
  return strides;
}

std::unique_ptr<Volume> make_dense_volume(Storage& storage, const std::string& name, ArrayInfo info, DenseArray array) {
  const int64_t bytes = info.checked_bytes(name);
  if (array.strides.rank() == 0 || bytes == 0) {
    array.strides = bytes == 0 ? info.shape : c_strides(info.shape, size_of(info.encoding.dtype));
  }
  if (array.parts.size() == 1 && array.parts[0].bytes < 0) array.parts[0].bytes = bytes;
  int64_t held = 0;
  for (DenseData& part : array.parts) {
    fit_to_file(part, name);
    held = std::min(held + part.bytes, kMaxCount);
  }
  if (held < bytes || array.parts.empty()) fail_truncated(name, bytes, fmt::format("its data files hold {}", held));
  const Packing packing = array.parts[0].packing;
  info.access = packing == Packing::kNone && array.parts.size() == 1 ? Access::kInPlace : Access::kUnpacked;
  info.codec = name_of(packing);
  // A raw file can be given many layouts.
  Digest version = version_of(array).add(name_of(info.encoding.dtype)).add(info.encoding.swapped ? 1 : 0);
  for (const int64_t length : info.shape) version.add(length);
  if (info.access == Access::kInPlace) return std::make_unique<InPlaceVolume>(name, info, array, version);
  return std::make_unique<UnpackedVolume>(storage, name, info, array,
                                          recipe_for(storage.budget, name, info, array, version));
}

std::optional<DiskCache::Recipe> unpacking_recipe(const Volume& volume) {
  const auto* unpacked = dynamic_cast<const UnpackedVolume*>(&volume);
  return unpacked == nullptr ? std::nullopt : unpacked->recipe_in_c_order();
}

std::unique_ptr<Volume> make_unpacked_volume(Storage& storage, const std::string& name, const ArrayInfo& info,
                                             DiskCache::Recipe recipe) {
  const DenseArray array{.strides = c_strides(info.shape, size_of(info.encoding.dtype))};
  return std::make_unique<UnpackedVolume>(storage, name, info, array, std::move(recipe));
}

}  // namespace patchfeed
