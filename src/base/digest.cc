#include "base/digest.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <array>

namespace patchfeed {

Digest& Digest::add(std::span<const std::byte> bytes) {
  const XXH128_hash_t value = XXH3_128bits(bytes.data(), bytes.size());
  const std::array<uint64_t, 4> chained{low_, high_, value.low64, value.high64};
  const XXH128_hash_t state = XXH3_128bits(chained.data(), sizeof chained);
  low_ = state.low64;
  high_ = state.high64;
  return *this;
}

std::string Digest::hex() const { return fmt::format("{:016x}{:016x}", high_, low_); }

}  // namespace patchfeed
