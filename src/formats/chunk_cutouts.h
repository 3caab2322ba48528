#pragma once

#include "base/view.h"
#include "cache/cutout.h"

namespace patchfeed {

// Turns boxes within one decoded chunk into the cache's cutouts, and back. A cutout is stored densely, with its axes in
// the chunk's order. The arguments must outlive it.
class ChunkCutouts {
 public:
  // `order` has the axes of the chunk, slowest first, and `strides` follow from it.
  ChunkCutouts(const Box& chunk, const Coords& order, const Coords& strides, int64_t element_size)
      : chunk_(chunk), order_(order), strides_(strides), element_size_(element_size) {}

  [[nodiscard]] Cutout cutout_at(const Box& part) const;
  [[nodiscard]] Box box_of(const Cutout& cutout) const;
  [[nodiscard]] View view_of(const Cutout& cutout, const std::byte* stored) const;
  // `out` takes cutout.bytes.
  void copy(const Cutout& cutout, const std::byte* chunk, std::byte* out) const;

 private:
  [[nodiscard]] int axis_at(int place) const { return static_cast<int>(order_[place]); }

  const Box& chunk_;
  const Coords& order_;
  const Coords& strides_;
  int64_t element_size_;
};

}  // namespace patchfeed
