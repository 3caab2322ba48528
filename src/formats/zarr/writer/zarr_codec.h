#pragma once

#include <nlohmann/json.hpp>

#include "formats/writing/array_writer.h"

namespace patchfeed {

// The compressor of a Zarr array that is being written. One thread at a time.
class ZarrCodec {
 public:
  // The spec has passed check_codec().
  explicit ZarrCodec(const WriterSpec& spec);

  // The "codecs" of zarr.json.
  [[nodiscard]] nlohmann::json metadata() const;
  // The "compressor" of .zarray.
  [[nodiscard]] nlohmann::json v2_metadata() const;
  // Valid until the next call. Throws kResources.
  std::span<const std::byte> encode(std::span<const std::byte> chunk);
  // Fills `chunk`, or throws kData.
  void decode(std::span<const std::byte> stored, std::span<std::byte> chunk) const;

 private:
  std::string name_;
  std::string codec_;
  int level_;
  size_t element_size_;
  std::vector<std::byte> packed_;
};

}  // namespace patchfeed
