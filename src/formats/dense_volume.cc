#include "formats/dense_volume.h"

#include <libdeflate.h>

#include "base/error.h"

namespace patchfeed {
namespace {

constexpr int64_t kBufferBytes = Volume::kPrepareBytes / 2;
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

class DenseVolume final : public Volume {
 public:
  DenseVolume(Storage& storage, const std::string& name, const ArrayInfo& info, DenseArray array, const Digest& version)
      : Volume(name, info, version),
        storage_(storage),
        header_share_(std::move(array.share)),
        parts_(std::make_shared<const std::vector<DenseData>>(std::move(array.parts))),
        layout_{0, array.strides, size_of(info.encoding.dtype)} {
    if (parts_->size() > 1) share_ = storage.budget.reserve(std::ssize(*parts_) * kBytesForAPart, name);
    if (info.access != Access::kInPlace) return;
    elements_ = parts_->front().file;
    layout_.offset = parts_->front().stream_start + parts_->front().offset;
    parts_.reset();
  }

  bool prepare(Heartbeat heartbeat) override {
    if (elements_) return true;
    const bool bzip2 = parts_->front().packing == Packing::kBzip2;
    const Budget::Share state = bzip2 ? storage_.budget.reserve(kBzip2StateBytes, name()) : Budget::Share();
    const auto build = [parts = parts_, dtype = info().encoding.dtype](DiskCache::Write write, Heartbeat beat) {
      int64_t base = 0;
      for (const DenseData& part : *parts) unpack(part, dtype, std::exchange(base, base + part.bytes), write, beat);
    };
    const DiskCache::Entry entry =
        storage_.disk_cache.require({version(), "raw", name(), mappable_bytes(), true, build}, heartbeat);
    elements_ = entry.extent.file;
    layout_.offset = entry.extent.offset;
    return !entry.temporary;
  }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    reader.read(*elements_, layout_, box, sink);
  }
  void plan(const Box& box, ReadPlan& plan) const override {
    if (!plan.blocks_only) plan_ranges(elements_, layout_, box, plan);
  }
  [[nodiscard]] int64_t mappable_bytes() const override { return info().shape.product() * layout_.element_size; }

 private:
  Storage& storage_;
  std::shared_ptr<const Budget::Share> header_share_;
  Budget::Share share_;
  std::shared_ptr<const std::vector<DenseData>> parts_;  // null if read in place
  StridedLayout layout_;
  std::shared_ptr<const File> elements_;
};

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
  return std::make_unique<DenseVolume>(storage, name, info, std::move(array), version);
}

}  // namespace patchfeed
