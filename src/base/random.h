#pragma once

#include <array>
#include <cstdint>

// The randomness of docs/order.md. Everything here is frozen: a change would give users other samples.
namespace patchfeed {

// One named stream for each kind of draw, so that a new kind disturbs no other.
enum class DrawStream : uint64_t {
  kDenseOrder = 1,
  kSubjectOrder = 2,
  kWindowStart = 3,
  kMaskVoxel = 4,
  kLocalSubjects = 5,
  kLocalRotation = 6,
  kLocalOrder = 7,
  kTarget = 8,
  kRowOrder = 9,
  kGroupOrder = 10,
  kSplit = 11,
  kAugment = 12,
};

using RandomWords = std::array<uint64_t, 4>;

// Philox4x64-10 with key (seed, stream) and counter (index, epoch, block, 0).
RandomWords draw(uint64_t seed, DrawStream stream, int64_t epoch, int64_t index, int64_t block = 0);

// Scales a word into [0, bound).
inline int64_t below(uint64_t word, int64_t bound) {
  return static_cast<int64_t>((static_cast<__uint128_t>(word) * static_cast<uint64_t>(bound)) >> 64U);
}

// Scales a word into [0, 1).
inline double unit(uint64_t word) { return static_cast<double>(word >> 11U) * 0x1p-53; }

// SplitMix64's finaliser.
inline uint64_t mix(uint64_t z) {
  z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27U)) * 0x94d049bb133111eb;
  return z ^ (z >> 31U);
}

// SplitMix64's sequence from a drawn `key`, for the many words of a noise field or a warp.
inline uint64_t nth_word(uint64_t key, int64_t nth) {
  return mix(key + (static_cast<uint64_t>(nth) + 1) * 0x9e3779b97f4a7c15);
}

// A keyed shuffle of [0, size) that is computed one element at a time and stores nothing.
class Permutation {
 public:
  Permutation(int64_t size, const RandomWords& key);
  int64_t operator()(int64_t position) const;

 private:
  uint64_t size_;
  unsigned bits_;
  RandomWords key_;
};

}  // namespace patchfeed
