#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

namespace patchfeed {

// Of the finite ones among some values.
struct Summary {
  int64_t count = 0;
  double mean = 0;
  double squares = 0;  // of the distances from the mean
  double lowest = 0;
  double highest = 0;

  [[nodiscard]] double deviation() const { return count == 0 ? 0 : std::sqrt(squares / static_cast<double>(count)); }
  void merge(const Summary& other);
};

// Gives the same bits however the values are cut into calls.
class Summarizer {
 public:
  static constexpr int64_t kBlock = 4096;

  void add(std::span<const float> values);
  [[nodiscard]] Summary finish();

 private:
  Summary summary_;
  std::array<float, kBlock> pending_;
  size_t pending_count_ = 0;
};

Summary summarize(std::span<const float> values);

// Where NumPy's linear rule puts a percentile of `count` sorted values: `fraction` of the way from `rank` to `next`.
struct PercentilePlace {
  PercentilePlace(double percent, int64_t count);
  [[nodiscard]] double between(double at_rank, double at_next) const {
    return at_rank + (at_next - at_rank) * fraction;
  }

  int64_t rank;
  int64_t next;
  double fraction;
};

}  // namespace patchfeed
