#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "cache/file.h"

// ZIP archives, with ZIP64. Everything here throws kData for a damaged one.
namespace patchfeed::zip {

struct Entry {
  static constexpr uint16_t kStored = 0, kDeflated = 8, kBzip2 = 12;
  static constexpr uint16_t kEncrypted = 0xffff;  // in place of its method

  int64_t header_offset = 0;
  int64_t packed_size = 0;
  int64_t size = 0;
  uint32_t crc32 = 0;
  uint16_t method = kStored;

  // For a message that it is not supported.
  [[nodiscard]] std::string method_text() const;
};

bool starts_archive(std::string_view head);

// Reads the directory a piece at a time. Of entries with the same name the last counts, as in Python's zipfile.
void for_each_entry(const File& file, FunctionRef<void(std::string_view name, const Entry&)> visit);

// The entry's packed bytes. It reads the header before them, and so may throw NotFetched.
Extent bytes_of(const std::shared_ptr<const File>& file, const Entry& entry);

}  // namespace patchfeed::zip
