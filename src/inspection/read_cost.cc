#include "inspection/read_cost.h"

#include <cmath>

#include "base/error.h"
#include "base/system.h"

namespace patchfeed {
namespace {

// The bytes that could be decoded in the time that it takes to find and fetch one chunk: a rule of thumb.
constexpr double kBytesPerRequest = 32 * 1024;

// Over all starts on one axis: 1, and 1 more for each border between chunks that the patch spans.
double chunks_touched(int64_t length, int64_t chunk, int64_t patch) {
  // The sum of floor(i / chunk) for i below `end`.
  const auto sum = [&](int64_t end) {
    const int64_t whole = end / chunk;
    const auto count = static_cast<long double>(whole);
    return count * (count - 1) / 2 * static_cast<long double>(chunk) + count * static_cast<long double>(end % chunk);
  };
  const int64_t starts = length - patch + 1;
  return static_cast<double>(1 + (sum(length) - sum(patch - 1) - sum(starts)) / static_cast<long double>(starts));
}

double chunks_touched(const Coords& shape, const Coords& chunk, const Coords& patch) {
  double count = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) count *= chunks_touched(shape[axis], chunk[axis], patch[axis]);
  return count;
}

double page_amplification(const Coords& shape, const Coords& patch, int64_t element_size) {
  const Coords strides = c_strides(shape, element_size);
  // A span of bytes at a random place brings in almost one page more than itself.
  const auto spill = static_cast<double>(page_size() - element_size);
  auto span = static_cast<double>(element_size);
  double bytes = span + spill;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    span += static_cast<double>((patch[axis] - 1) * strides[axis]);
    bytes = std::min(bytes * static_cast<double>(patch[axis]), span + spill);
  }
  bytes = std::min(bytes, static_cast<double>(shape.product() * element_size));
  return bytes / static_cast<double>(patch.product() * element_size);
}

}  // namespace

Coords patch_in(const Volume& volume, const Coords& size) {
  const ArrayInfo& info = volume.info();
  Coords patch = info.shape;
  int left = size.rank();
  for (int axis = patch.rank() - 1; axis >= 0 && left > 0; --axis) {
    if (axis != info.channel_axis || size.rank() == patch.rank()) patch[axis] = std::min(patch[axis], size[--left]);
  }
  if (left > 0 || Box::whole(patch).empty()) {
    fail(ErrorCode::kUsage, "{}: shape {} holds no patch of {}; give --patch fewer axes", volume.name(),
         shape_text(info.shape), shape_text(size));
  }
  return patch;
}

double chunk_amplification(const Coords& shape, const Coords& chunk, const Coords& patch) {
  return chunks_touched(shape, chunk, patch) * static_cast<double>(chunk.product()) /
         static_cast<double>(patch.product());
}

double read_amplification(const ArrayInfo& info, const Coords& patch) {
  if (info.chunk.rank() == 0) return page_amplification(info.shape, patch, size_of(info.encoding.dtype));
  if (info.access == Access::kDecoded) return chunk_amplification(info.shape, info.chunk, patch);
  // Raw chunks are read in place, so of each only the pages under its part of the patch.
  Coords part = patch;
  for (int axis = 0; axis < part.rank(); ++axis) {
    const double touched = chunks_touched(info.shape[axis], info.chunk[axis], patch[axis]);
    part[axis] = std::clamp<int64_t>(std::llround(static_cast<double>(patch[axis]) / touched), 1, info.chunk[axis]);
  }
  return page_amplification(info.chunk, part, size_of(info.encoding.dtype));
}

Coords best_chunks(const ArrayInfo& info, const Coords& patch) {
  const auto cost = [&](const Coords& chunk) {
    return chunks_touched(info.shape, chunk, patch) *
           (static_cast<double>(chunk.product() * size_of(info.encoding.dtype)) + kBytesPerRequest);
  };
  // Doubles whichever axis gains the most, until none gains.
  for (Coords chunk = Coords::filled(patch.rank(), 1);;) {
    Coords best = chunk;
    for (int axis = chunk.rank() - 1; axis >= 0; --axis) {
      Coords wider = chunk;
      wider[axis] = std::min(2 * chunk[axis], info.shape[axis]);
      if (cost(wider) < cost(best)) best = wider;
    }
    if (best == chunk) return chunk;
    chunk = best;
  }
}

}  // namespace patchfeed
