#include "base/random.h"

#include <Random123/philox.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace patchfeed {
namespace {

constexpr unsigned kRounds = 12;
// Feistel networks on fewer bits mix too slowly.
constexpr unsigned kMinBits = 6;

uint64_t low_bits(uint64_t value, unsigned bits) { return value & ((uint64_t{1} << bits) - 1); }

}  // namespace

RandomWords draw(uint64_t seed, DrawStream stream, int64_t epoch, int64_t index, int64_t block) {
  const philox4x64_ctr_t counter{
      {static_cast<uint64_t>(index), static_cast<uint64_t>(epoch), static_cast<uint64_t>(block), 0}};
  const philox4x64_key_t key{{seed, static_cast<uint64_t>(stream)}};
  const philox4x64_ctr_t words = philox4x64_R(10, counter, key);
  return {words.v[0], words.v[1], words.v[2], words.v[3]};
}

Permutation::Permutation(int64_t size, const RandomWords& key)
    : size_(size), bits_(std::max(kMinBits, static_cast<unsigned>(std::bit_width(size_ - 1)))), key_(key) {}

int64_t Permutation::operator()(int64_t position) const {
  if (size_ == 1) return 0;
  auto value = static_cast<uint64_t>(position);
  do {
    unsigned right_bits = bits_ / 2;
    unsigned left_bits = bits_ - right_bits;
    uint64_t left = value >> right_bits;
    uint64_t right = low_bits(value, right_bits);
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= low_bits(mix(key_[round % 4] + round * 0x9e3779b97f4a7c15 + right), left_bits);
      std::swap(left, right);
      std::swap(left_bits, right_bits);
    }
    value = left << right_bits | right;
  } while (value >= size_);
  return static_cast<int64_t>(value);
}

}  // namespace patchfeed
