#pragma once

#include <algorithm>

#include "recipe/outputs/output.h"

// What the outputs that go by a patch's labels share.
namespace patchfeed {

// Calls `visit` with the row's labels as a span of unsigned integers of their width. Labels are equal where those are.
template <typename Visit>
void visit_labels(const Field& field, const OutputRow& row, Visit visit) {
  const auto as = [&]<typename Bits>(Bits) {
    visit(std::span(reinterpret_cast<const Bits*>(row.labels), static_cast<size_t>(row.size.product())));
  };
  switch (size_of(field.dtype)) {
    case 1:
      return as(uint8_t{});
    case 2:
      return as(uint16_t{});
    case 4:
      return as(uint32_t{});
    default:
      return as(uint64_t{});
  }
}

// The label that has these bits in the field's dtype.
Label label_of(const Field& field, uint64_t bits);

// The labels that stand for no object: the field's `ignore`, and its fill unless that is 0.
class Unlabelled {
 public:
  explicit Unlabelled(const Field& field);

  template <typename Bits>
  [[nodiscard]] bool has(Bits bits) const {
    return (bits != 0 || has_zero_) && (bits == static_cast<Bits>(ignore_) || bits == static_cast<Bits>(fill_));
  }

 private:
  uint64_t ignore_ = 0;
  uint64_t fill_ = 0;
  bool has_zero_ = false;
};

// The distinct labels of a patch but for 0 and the unlabelled, in ascending order.
template <typename Bits>
class Instances {
 public:
  // `room` holds as many labels as the patch, and is borrowed.
  Instances(const Field& field, std::span<const Bits> labels, std::byte* room)
      : sign_(kind_of(field.dtype) == 'i' ? Bits{1} << (8 * sizeof(Bits) - 1) : 0),
        keys_(reinterpret_cast<Bits*>(room)) {
    const Unlabelled unlabelled(field);
    Bits* end = keys_;
    Bits last = 0;
    for (const Bits bits : labels) {
      if (bits == last || bits == 0 || unlabelled.has(bits)) continue;
      *end++ = bits ^ sign_;
      last = bits;
    }
    std::sort(keys_, end);
    size_ = std::unique(keys_, end) - keys_;
  }

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] Bits at(int64_t place) const { return keys_[place] ^ sign_; }
  // Its place, or -1 if it is no instance.
  [[nodiscard]] int64_t find(Bits bits) const {
    const int64_t place = std::lower_bound(keys_, keys_ + size_, static_cast<Bits>(bits ^ sign_)) - keys_;
    return place < size_ && at(place) == bits ? place : -1;
  }

 private:
  Bits sign_;  // flipping it puts signed labels in order
  Bits* keys_;
  int64_t size_ = 0;
};

// Visits the runs of voxels whose neighbour at `offset` lies in the patch: the first one's place in C order, that of
// its neighbour, and their number.
void for_each_pair_run(const Coords& size, const Coords& offset, FunctionRef<void(int64_t, int64_t, int64_t)> visit);

// Converts a dense patch to one channel of the field's tensor. False if its dtype cannot hold a value.
[[nodiscard]] bool serve_values(const Field& field, const OutputRow& row, int64_t channel, const void* values,
                                DType dtype);
// The same for zeros and ones.
void serve_flags(const Field& field, const OutputRow& row, int64_t channel, const uint8_t* flags);

// The name of the file that the row's labels come from.
const std::string& file_of(const Field& field, const OutputRow& row);

}  // namespace patchfeed
