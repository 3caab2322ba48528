#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string_view>

namespace patchfeed {

// Reads numbers at fixed offsets of a binary header, in its byte order. Check the header's length first.
class HeaderFields {
 public:
  HeaderFields(std::string_view bytes, bool swapped) : bytes_(bytes), swapped_(swapped) {}

  // The `index`th T from `offset`.
  template <typename T>
  [[nodiscard]] T get(size_t offset, size_t index = 0) const {
    std::array<char, sizeof(T)> raw{};
    if (bytes_.copy(raw.data(), sizeof(T), offset + index * sizeof(T)) != sizeof(T)) {
      throw std::out_of_range("a header field lies beyond the header");
    }
    if (swapped_) std::ranges::reverse(raw);
    return std::bit_cast<T>(raw);
  }

 private:
  std::string_view bytes_;
  bool swapped_;
};

}  // namespace patchfeed
