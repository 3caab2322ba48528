#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace patchfeed {

// A 128-bit hash of a sequence of values: each add() hashes the value with XXH3, then that with the state so far.
// Saved loader state holds digests, so the construction is frozen.
class Digest {
 public:
  Digest& add(std::span<const std::byte> bytes);
  Digest& add(std::string_view text) { return add(std::as_bytes(std::span(text))); }
  Digest& add(int64_t number) { return add(std::as_bytes(std::span(&number, 1))); }
  Digest& add(const Digest& other) { return add(std::as_bytes(std::span(&other, 1))); }

  [[nodiscard]] std::string hex() const;
  [[nodiscard]] uint64_t low() const { return low_; }
  bool operator==(const Digest&) const = default;

 private:
  uint64_t low_ = 0;
  uint64_t high_ = 0;
};

}  // namespace patchfeed
