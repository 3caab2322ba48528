#include "base/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

namespace patchfeed {
namespace {

constexpr unsigned kRounds = 12;
// Feistel networks on fewer bits mix too slowly.
constexpr unsigned kMinBits = 6;

uint64_t low_bits(uint64_t value, unsigned bits) { return value & ((uint64_t{1} << bits) - 1); }

// Philox4x64-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011). NumPy has the same.
RandomWords philox(RandomWords counter, std::array<uint64_t, 2> key) {
  using Product = unsigned __int128;
  for (int round = 0; round < 10; ++round) {
    const Product first = Product{0xd2e7470ee14c6c93} * counter[0];
    const Product second = Product{0xca5a826395121157} * counter[2];
    counter = {static_cast<uint64_t>(second >> 64U) ^ counter[1] ^ key[0], static_cast<uint64_t>(second),
               static_cast<uint64_t>(first >> 64U) ^ counter[3] ^ key[1], static_cast<uint64_t>(first)};
    key = {key[0] + 0x9e3779b97f4a7c15, key[1] + 0xbb67ae8584caa73b};
  }
  return counter;
}

}  // namespace

RandomWords draw(uint64_t seed, DrawStream stream, int64_t epoch, int64_t index, int64_t block) {
  return philox({static_cast<uint64_t>(index), static_cast<uint64_t>(epoch), static_cast<uint64_t>(block), 0},
                {seed, static_cast<uint64_t>(stream)});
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
