#pragma once

#include <bit>
#include <cmath>
#include <mutex>

#include "catalog/statistics.h"

namespace patchfeed {

// Finds values by rank in two passes: the first counts the high halves of their bits, the second the low halves of
// those that share a high half with a wanted one. add() is thread-safe.
class RankFinder {
 public:
  static constexpr size_t kRanks = 4;

  void add(std::span<const float> values) {
    const std::lock_guard lock(mutex_);
    for (const float value : values) {
      if (!std::isfinite(value)) continue;
      const uint32_t key = key_of(value);
      if (!narrowed_) ++counts(kRanks)[key >> 16U];
      for (size_t i = 0; narrowed_ && i < kRanks; ++i) {
        if (key >> 16U == highs_[i]) ++counts(i)[key & 0xffffU];
      }
    }
  }

  // Between the passes.
  void narrow(const std::array<int64_t, kRanks>& ranks) {
    ranks_ = ranks;
    for (size_t i = 0; i < kRanks; ++i) highs_[i] = take_bins(counts(kRanks), ranks_[i]);
    narrowed_ = true;
  }

  [[nodiscard]] double value(size_t number) {
    int64_t rank = ranks_[number];
    const uint32_t key = highs_[number] << 16U | take_bins(counts(number), rank);
    return std::bit_cast<float>((key & kSign) != 0 ? key ^ kSign : ~key);
  }

 private:
  static constexpr uint32_t kSign = 0x80000000;
  static constexpr uint32_t kBins = 1U << 16U;

  // Orders as the floats do.
  static uint32_t key_of(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  }
  // The bin that holds `rank`, which becomes the rank within it.
  static uint32_t take_bins(const int64_t* counts, int64_t& rank) {
    uint32_t bin = 0;
    while (bin + 1 < kBins && rank >= counts[bin]) rank -= counts[bin++];
    return bin;
  }
  int64_t* counts(size_t table) { return reinterpret_cast<int64_t*>(tables_.data()) + table * kBins; }

  Mapping tables_ = Mapping::anonymous(kHistogramBytes);
  std::mutex mutex_;
  bool narrowed_ = false;
  std::array<int64_t, kRanks> ranks_{};
  std::array<uint32_t, kRanks> highs_{};
};

}  // namespace patchfeed
