#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "base/function_ref.h"

namespace patchfeed {

inline constexpr int kMaxRank = 8;

// A shape, position or set of strides, slowest axis first. Never allocates.
class Coords {
 public:
  Coords() = default;
  Coords(std::initializer_list<int64_t> values) : Coords(std::span(values.begin(), values.size())) {}
  explicit Coords(std::span<const int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }
  static Coords filled(int rank, int64_t value) {
    Coords coords;
    coords.rank_ = rank;
    coords.values_.fill(value);
    return coords;
  }

  [[nodiscard]] int rank() const { return rank_; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t operator[](int axis) const { return values_[axis]; }
  [[nodiscard]] const int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const int64_t* end() const { return values_.data() + rank_; }
  void push_back(int64_t value) {
    values_.at(rank_) = value;
    ++rank_;
  }
  // Unchecked: sizes from a file or a spec go through checked_product first.
  [[nodiscard]] int64_t product() const {
    int64_t result = 1;
    for (const int64_t value : *this) result *= value;
    return result;
  }
  bool operator==(const Coords& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int rank_ = 0;
};

// The voxels from `start` up to, not including, `start + size`.
struct Box {
  Coords start;
  Coords size;

  static Box whole(const Coords& shape) { return {Coords::filled(shape.rank(), 0), shape}; }
  [[nodiscard]] int rank() const { return start.rank(); }
  [[nodiscard]] int64_t end(int axis) const { return start[axis] + size[axis]; }
  [[nodiscard]] bool empty() const {
    return std::any_of(size.begin(), size.end(), [](int64_t length) { return length <= 0; });
  }
  [[nodiscard]] bool contains(const Box& other) const {
    for (int axis = 0; axis < rank(); ++axis) {
      if (other.start[axis] < start[axis] || other.end(axis) > end(axis)) return false;
    }
    return true;
  }
  bool operator==(const Box&) const = default;
};

inline Box intersect(const Box& a, const Box& b) {
  Box both = a;
  for (int axis = 0; axis < a.rank(); ++axis) {
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    both.size[axis] = std::max<int64_t>(0, std::min(a.end(axis), b.end(axis)) - both.start[axis]);
  }
  return both;
}

inline int64_t ceil_div(int64_t value, int64_t divisor) { return value / divisor + (value % divisor > 0 ? 1 : 0); }
inline int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// Sums of a few such counts cannot overflow.
inline constexpr int64_t kMaxCount = int64_t{1} << 60;
// `factor` times all of `sizes`, or -1 if a size is negative or the result exceeds kMaxCount.
int64_t checked_product(const Coords& sizes, int64_t factor = 1);

// Strides of a dense C-order array, in units of which an element takes `element_size`.
Coords c_strides(const Coords& shape, int64_t element_size);
// The position of the `offset`th element of `shape` in C order.
Coords unravel(int64_t offset, const Coords& shape);

// Cuts `box` into tiles of at most `tile`, counted from its start, and visits them in C order.
void for_each_tile(const Box& box, const Coords& tile, FunctionRef<void(const Box&)> visit);
// The largest tile of at most `max_elements` (and at least one) whose tiling of `shape` keeps C order.
Coords slab_shape(const Coords& shape, int64_t max_elements);

// "76x512x512"
std::string shape_text(const Coords& shape);

}  // namespace patchfeed
