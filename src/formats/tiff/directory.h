#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cache/file.h"

namespace patchfeed::tif {

// Whether a file that starts with `head` is TIFF or BigTIFF.
bool has_signature(std::string_view head);

// The entries of one image directory as they lie in the file. It takes a few small reads, where libtiff would parse
// every tag and load the places of all tiles before the one that is wanted. It passes over what is malformed. The
// file must outlive it.
class Directory {
 public:
  // The first one, if `offset` is 0.
  explicit Directory(const File& file, uint64_t offset = 0);

  [[nodiscard]] bool has(uint16_t tag) const { return find(tag).has_value(); }
  // Empty unless the tag holds that many unsigned integers.
  [[nodiscard]] std::optional<uint64_t> number(uint16_t tag, uint64_t index = 0) const;
  // 0 unless the tag holds one. Unlike libtiff's, it is not rounded to a float.
  [[nodiscard]] double rational(uint16_t tag) const;
  // At most `limit` of the tag's bytes.
  [[nodiscard]] std::string bytes(uint16_t tag, int64_t limit) const;

 private:
  struct Entry {
    uint64_t type = 0;
    uint64_t count = 0;
    std::string_view field;  // the values if they fit, or else their offset
  };
  [[nodiscard]] std::optional<Entry> find(uint16_t tag) const;
  [[nodiscard]] std::string read(const Entry& entry, uint64_t start, uint64_t length) const;
  [[nodiscard]] std::string read_at(uint64_t offset, uint64_t length) const;
  [[nodiscard]] uint64_t integer(std::string_view bytes) const;

  const File& file_;
  bool is_big_endian_ = false;
  size_t word_ = 4;  // the bytes of an offset
  std::string entries_;
};

}  // namespace patchfeed::tif
