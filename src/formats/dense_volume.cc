#include "formats/dense_volume.h"

#include "core/error.h"
#include "storage/gzip.h"

namespace patchfeed {
namespace {

// Deflate cannot expand its input further.
constexpr int64_t kMaxDeflateRatio = 1032;

StridedLayout layout_of(const ArrayInfo& info, const DenseData& data) {
  const int64_t element_size = size_of(info.encoding.dtype);
  StridedLayout layout{data.offset, c_strides(info.shape, element_size), element_size};
  if (data.fortran_order) {
    int64_t stride = element_size;
    for (int axis = 0; axis < info.shape.rank(); ++axis) {
      layout.strides[axis] = std::exchange(stride, stride * info.shape[axis]);
    }
  }
  return layout;
}

[[noreturn]] void fail_truncated(const std::string& name, int64_t needed, const std::string& found) {
  fail(ErrorCode::kData, "{}: truncated: its header calls for {} bytes, but {}; copy or write the file again", name,
       needed, found);
}

void unpack(const DenseData& data, int64_t bytes, DiskCache::Write write, Heartbeat heartbeat) {
  GzipReader reader({data.file, 0, data.file->size()});
  const Mapping buffer = Mapping::anonymous(Volume::kPrepareBytes / 2);
  int64_t position = 0;
  // Read past the array to the stream's end, where its checksum is.
  while (const int64_t count = reader.read(buffer.bytes())) {
    const int64_t first = std::max(position, data.offset);
    const int64_t end = std::min(position + count, data.offset + bytes);
    if (first < end) write(first - data.offset, buffer.bytes().subspan(first - position, end - first));
    position += count;
    heartbeat();
  }
  if (position < data.offset + bytes) {
    fail_truncated(data.file->name(), data.offset + bytes, fmt::format("it unpacks to {}", position));
  }
  data.file->check_unchanged();
}

class DenseVolume final : public Volume {
 public:
  DenseVolume(Storage& storage, const std::string& name, const ArrayInfo& info, DenseData data, int64_t bytes)
      : Volume(name, info, Digest().add(data.file->version()).add(data.offset).add(bytes)),
        disk_cache_(storage.disk_cache),
        data_(std::move(data)),
        bytes_(bytes),
        layout_(layout_of(info, data_)),
        elements_(data_.gzipped ? nullptr : data_.file) {}

  bool prepare(Heartbeat heartbeat) override {
    if (elements_) return true;
    const auto build = [data = data_, bytes = bytes_](DiskCache::Write write, Heartbeat beat) {
      unpack(data, bytes, write, beat);
    };
    const DiskCache::Entry entry = disk_cache_.require({version(), "raw", name(), bytes_, true, build}, heartbeat);
    elements_ = entry.extent.file;
    layout_.offset = entry.extent.offset;
    return !entry.temporary;
  }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    reader.read(*elements_, layout_, box, sink);
  }
  void read_ahead(const Box& box) const override { patchfeed::read_ahead(*elements_, layout_, box); }
  [[nodiscard]] int64_t mappable_bytes() const override { return bytes_; }

 private:
  DiskCache& disk_cache_;
  DenseData data_;
  int64_t bytes_;
  StridedLayout layout_;
  std::shared_ptr<const File> elements_;
};

}  // namespace

std::unique_ptr<Volume> make_dense_volume(Storage& storage, const std::string& name, ArrayInfo info, DenseData data) {
  const int64_t bytes = info.checked_bytes(name);
  if (data.offset < 0 || data.offset > kMaxCount) {
    fail(ErrorCode::kData, "{}: its header gives the impossible data offset {}; write the file again", name,
         data.offset);
  }
  const int64_t needed = data.offset + bytes;
  if ((data.gzipped ? needed / kMaxDeflateRatio : needed) > data.file->size()) {
    fail_truncated(name, needed, fmt::format("the file has {}{}", data.file->size(), data.gzipped ? ", packed" : ""));
  }
  info.access = data.gzipped ? Access::kUnpacked : Access::kInPlace;
  info.codec = data.gzipped ? "gzip" : "";
  return std::make_unique<DenseVolume>(storage, name, info, std::move(data), bytes);
}

}  // namespace patchfeed
