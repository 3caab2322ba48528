#include "formats/writing/dense_writer.h"

#include <zlib.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/writing/staging.h"

namespace patchfeed {
namespace {

using Packing = DenseLayout::Packing;

// Appends to a file, through zlib unless the packing is kNone.
class Appender {
 public:
  Appender(const WriterSpec& spec, int descriptor, int64_t offset, Packing packing)
      : name_(spec.name), descriptor_(descriptor), end_(offset), packed_(packing == Packing::kNone ? 0 : 256 * kKiB) {
    constexpr int kWindowBits = 15;
    constexpr int kWithGzipHeader = 16;
    const int bits = kWindowBits + (packing == Packing::kZlib ? 0 : kWithGzipHeader);
    if (!packed_.empty() && deflateInit2(&stream_, spec.level, Z_DEFLATED, bits, 8, Z_DEFAULT_STRATEGY) != Z_OK)
      fail(ErrorCode::kResources, "{}: no memory to compress it; free some", name_);
  }
  Appender(const Appender&) = delete;
  Appender& operator=(const Appender&) = delete;
  ~Appender() { deflateEnd(&stream_); }

  void add(std::span<const std::byte> bytes) { packed_.empty() ? append(bytes) : pack(bytes, Z_NO_FLUSH); }
  // Returns the file's length.
  int64_t finish() {
    if (!packed_.empty()) pack({}, Z_FINISH);
    return end_;
  }

 private:
  void append(std::span<const std::byte> bytes) {
    if (!write_fully(descriptor_, end_, bytes)) fail_to_write(name_);
    end_ += std::ssize(bytes);
  }

  void pack(std::span<const std::byte> bytes, int flush) {
    stream_.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(bytes.data()));
    stream_.avail_in = bytes.size();
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_out = packed_.size();
      deflate(&stream_, flush);
      append(std::span(packed_).first(packed_.size() - stream_.avail_out));
    } while (stream_.avail_out == 0);
  }

  std::string name_;
  int descriptor_;
  int64_t end_;
  std::vector<std::byte> packed_;
  z_stream stream_{};
};

class DenseWriter final : public ArrayWriter {
 public:
  DenseWriter(const WriterSpec& spec, DenseLayout layout)
      : spec_(spec),
        layout_(std::move(layout)),
        file_(spec.name),
        array_{file_.descriptor(), std::ssize(layout_.header(0)), spec.shape, size_of(spec.dtype), spec.name} {
    if (layout_.packing == Packing::kNone && std::ranges::is_sorted(layout_.order)) {
      array_.allocate();
    } else {
      scratch_.emplace(spec, layout_.order);
    }
  }

  void write(const View& elements) override { scratch_ ? scratch_->write(elements) : array_.write(elements); }

  void finish() override {
    const int64_t end = scratch_ ? copy_out(*scratch_) : array_.end();
    if (layout_.packing != Packing::kGzipWithHeader) {
      const std::string header = layout_.header(end - array_.offset);
      if (!write_fully(file_.descriptor(), 0, std::as_bytes(std::span(header)))) fail_to_write(spec_.name);
    }
    file_.publish();
  }

 private:
  int64_t copy_out(ScratchArray& scratch) const {
    const bool packs_header = layout_.packing == Packing::kGzipWithHeader;
    Appender out(spec_, file_.descriptor(), packs_header ? 0 : array_.offset, layout_.packing);
    if (const std::string header = layout_.header(0); packs_header) out.add(std::as_bytes(std::span(header)));
    const Coords slab = slab_shape(scratch.shape(), 2 * kMiB / array_.element_size / scratch.overread());
    std::vector<std::byte> buffer;
    for_each_tile(Box::whole(scratch.shape()), slab, [&](const Box& box) {
      buffer.resize(box.size.product() * array_.element_size);
      scratch.read({buffer.data(), box, c_strides(box.size, array_.element_size)});
      out.add(buffer);
    });
    return out.finish();
  }

  WriterSpec spec_;
  DenseLayout layout_;
  OutputFile file_;
  RawArray array_;
  std::optional<ScratchArray> scratch_;
};

}  // namespace

ScratchArray::ScratchArray(const WriterSpec& spec, std::vector<int> order)
    : order_(std::move(order)),
      file_(scratch_beside(spec.name)),
      array_{file_.get(), 0, spec.shape, size_of(spec.dtype), spec.name} {
  for (const int axis : order_) shape_.push_back(spec.shape[axis]);
  array_.allocate();
}

int64_t ScratchArray::overread() const { return c_strides(array_.shape, 1)[order_.back()]; }

void ScratchArray::read(const MutableView& target) {
  // Axes that are faster here than in the output are read whole, or each element would take a read of its own.
  Box stored = Box::whole(array_.shape);
  for (int axis = 0; axis < shape_.rank(); ++axis) {
    if (order_[axis] > order_.back()) continue;
    stored.start[order_[axis]] = target.box.start[axis];
    stored.size[order_[axis]] = target.box.size[axis];
  }
  buffer_.resize(stored.size.product() * array_.element_size);
  const Coords strides = c_strides(stored.size, array_.element_size);
  array_.read({buffer_.data(), stored, strides});
  View turned{buffer_.data()};
  for (const int axis : order_) {
    turned.box.start.push_back(stored.start[axis]);
    turned.box.size.push_back(stored.size[axis]);
    turned.strides.push_back(strides[axis]);
  }
  copy_elements(turned.slice(target.box), target, array_.element_size);
}

std::unique_ptr<ArrayWriter> open_dense_writer(const WriterSpec& spec, DenseLayout layout) {
  return std::make_unique<DenseWriter>(spec, std::move(layout));
}

std::vector<int> axes_by_kind(const Geometry& geometry, std::initializer_list<AxisKind> kinds) {
  std::vector<int> order;
  for (const AxisKind kind : kinds) std::ranges::copy(geometry.axes_of(kind), std::back_inserter(order));
  return order;
}

}  // namespace patchfeed
