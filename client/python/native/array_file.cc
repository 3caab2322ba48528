#include "array_file.h"

#include <limits>

#include "base/error.h"
#include "formats/formats.h"
#include "kernels/value_map.h"

namespace patchfeed::python {
namespace {

// Bounds the decoded chunks that are kept for the next slice.
constexpr int64_t kMemory = 128 * kMiB;
// The most that one read spans, and so the work between heartbeats.
constexpr int64_t kTileElements = 16 * kMiB;
// In an unchunked array, a gap of this many elements is worth a read of its own.
constexpr int64_t kGapElements = 16 * kKiB;

void check(const Selection& selection, const ArrayInfo& info, int64_t out_bytes) {
  const int rank = info.shape.rank();
  bool fits = selection.start.rank() == rank && selection.step.rank() == rank && selection.count.rank() == rank &&
              checked_product(selection.count, size_of(info.encoding.value_dtype())) == out_bytes;
  for (int axis = 0; fits && axis < rank; ++axis) {
    const int64_t after_start = info.shape[axis] - 1 - selection.start[axis];
    fits = selection.start[axis] >= 0 && after_start >= 0 && selection.step[axis] > 0 && selection.count[axis] > 0 &&
           selection.count[axis] - 1 <= after_start / selection.step[axis];
  }
  if (!fits) fail(ErrorCode::kUsage, "the selection does not fit an array of {}", shape_text(info.shape));
}

// The part of the array that spans `selected`, a box of the output.
Box span_of(const Box& selected, const Selection& selection) {
  Box span = selected;
  for (int axis = 0; axis < span.rank(); ++axis) {
    span.start[axis] = selection.start[axis] + selected.start[axis] * selection.step[axis];
    span.size[axis] = (selected.size[axis] - 1) * selection.step[axis] + 1;
  }
  return span;
}

// The reverse: the box of the output that lies in `span`.
Box selected_in(const Box& span, const Selection& selection) {
  Box selected = span;
  for (int axis = 0; axis < span.rank(); ++axis) {
    const int64_t origin = selection.start[axis];
    selected.start[axis] = ceil_div(span.start[axis] - origin, selection.step[axis]);
    selected.size[axis] = ceil_div(span.end(axis) - origin, selection.step[axis]) - selected.start[axis];
  }
  return selected;
}

// The output's tiles: they leave the large gaps between steps unread, and span a bounded part of the array.
Coords tile_for(const Selection& selection, const ArrayInfo& info) {
  const bool chunked = info.chunk.rank() > 0;
  const Coords strides = c_strides(info.shape, 1);
  Box tile = Box::whole(selection.count);
  for (int axis = 0; axis < tile.rank(); ++axis) {
    const int64_t gap = selection.step[axis] - 1;
    if (chunked ? gap >= info.chunk[axis] : gap * strides[axis] >= kGapElements) tile.size[axis] = 1;
  }
  // Halving the axis that spans most chunks leaves the fewest to be decoded twice.
  for (Box span; (span = span_of(tile, selection)).size.product() > kTileElements;) {
    const auto weight = [&](int axis) { return chunked ? span.size[axis] / info.chunk[axis] : 0; };
    int chosen = -1;
    for (int axis = 0; axis < tile.rank(); ++axis) {
      if (tile.size[axis] > 1 && (chosen < 0 || weight(axis) > weight(chosen))) chosen = axis;
    }
    if (chunked && weight(chosen) <= 1) break;
    tile.size[chosen] = ceil_div(tile.size[chosen], 2);
  }
  return tile.size;
}

}  // namespace

// With no disk cache, a quick look leaves nothing behind.
ArrayFile::ArrayFile(const std::string& name)
    : storage_({.memory = kMemory, .cache_size = 0}), volume_(open_volume(storage_, ArrayName::parse(name))) {}

void ArrayFile::read(const Selection& selection, std::span<std::byte> out, Heartbeat heartbeat) {
  check(selection, info(), std::ssize(out));
  if (const std::lock_guard lock(preparing_); !prepared_) {
    volume_->prepare(heartbeat);
    if (volume_->info().access == Access::kUnpacked) (void)volume_->warm(1, heartbeat);
    prepared_ = true;
  }
  const DType dtype = info().encoding.value_dtype();
  ValueRules rules{.missing = std::numeric_limits<long double>::quiet_NaN()};
  if (info().shows_nodata_as_nan) rules.nodata = info().nodata;
  const ValueMap converter(info().encoding, dtype, false, rules);
  const MutableView target{out.data(), Box::whole(selection.count), c_strides(selection.count, size_of(dtype))};
  const auto pick = [&](const View& piece) {
    const Box selected = selected_in(piece.box, selection);
    if (selected.empty()) return;
    View source{piece.at(span_of(selected, selection).start), selected, piece.strides};
    for (int axis = 0; axis < selected.rank(); ++axis) source.strides[axis] *= selection.step[axis];
    (void)converter.copy(source, target.slice(selected));
  };
  for_each_tile(target.box, tile_for(selection, info()), [&](const Box& tile) {
    heartbeat();
    const Box span = span_of(tile, selection);
    Reader reader(IoMode::kPread);
    volume_->read_ahead(span);
    volume_->read(span, reader, pick);
  });
}

}  // namespace patchfeed::python
