#pragma once

#include <memory>
#include <span>

#include "base/dtype.h"
#include "cache/file.h"

namespace patchfeed {

// How a stream that can only be read from its start is stored.
enum class Packing : uint8_t {
  kNone,
  kGzip,
  kZlib,
  kDeflate,
  kBzip2,
  kHex,
  kText,  // numbers between spaces or commas
};

std::string_view name_of(Packing packing);
// The most bytes that `packed_size` bytes can unpack to.
int64_t max_unpacked_size(Packing packing, int64_t packed_size);

// Unpacks a stream from front to back, in constant memory. One thread only.
class Unpacker {
 public:
  virtual ~Unpacker() = default;
  // Returns the bytes written, fewer than `out` holds only at the end. Checksums come last, so read to the end
  // before trusting the result. Throws kData.
  virtual int64_t read(std::span<std::byte> out) = 0;
};

// Text becomes elements of `dtype` in this machine's byte order, and must be read in whole elements.
std::unique_ptr<Unpacker> make_unpacker(Packing packing, const Extent& packed, DType dtype = DType::kUInt8);

}  // namespace patchfeed
