#include "kernels/summary.h"

#include <algorithm>
#include <vector>

#include "base/box.h"
#include "base/crew.h"
#include "kernels/float_kernels.h"

namespace patchfeed {
namespace {

Summary summarize_block(std::span<const float> values) {
  const auto first = std::ranges::find_if(values, [](float value) { return std::isfinite(value); });
  if (first == values.end()) return {};
  // Sums about one of the values lose little to cancellation, and nothing if all are equal.
  const Sums sums = float_kernels().sum(values, *first);
  const double mean = sums.sum / sums.count;
  return {static_cast<int64_t>(sums.count), *first + mean, std::max(0.0, sums.squares - sums.sum * mean), sums.lowest,
          sums.highest};
}

}  // namespace

void Summary::merge(const Summary& other) {
  if (count == 0) {
    *this = other;
  } else if (other.count > 0) {
    const double distance = other.mean - mean;
    const double share = static_cast<double>(other.count) / static_cast<double>(count + other.count);
    *this = {count + other.count, mean + distance * share,
             squares + other.squares + distance * distance * static_cast<double>(count) * share,
             std::min(lowest, other.lowest), std::max(highest, other.highest)};
  }
}

void Summarizer::add(std::span<const float> values) {
  while (!values.empty()) {
    const std::span<const float> part = values.first(std::min(values.size(), pending_.size() - pending_count_));
    values = values.subspan(part.size());
    if (part.size() == pending_.size()) {
      summary_.merge(summarize_block(part));
      continue;
    }
    std::ranges::copy(part, pending_.begin() + pending_count_);
    pending_count_ = (pending_count_ + part.size()) % pending_.size();
    if (pending_count_ == 0) summary_.merge(summarize_block(pending_));
  }
}

Summary Summarizer::finish() {
  summary_.merge(summarize_block(std::span(pending_).first(pending_count_)));
  pending_count_ = 0;
  return summary_;
}

Summary summarize(std::span<const float> values) {
  std::vector<Summary> blocks(ceil_div(std::ssize(values), Summarizer::kBlock));
  split_range(std::ssize(blocks), Summarizer::kBlock, [&](int64_t first, int64_t end) {
    for (int64_t block = first; block < end; ++block) {
      const std::span<const float> rest = values.subspan(block * Summarizer::kBlock);
      blocks[block] = summarize_block(rest.first(std::min(std::ssize(rest), Summarizer::kBlock)));
    }
  });
  Summary all;
  for (const Summary& block : blocks) all.merge(block);
  return all;
}

PercentilePlace::PercentilePlace(double percent, int64_t count) {
  const double place = percent / 100 * static_cast<double>(count - 1);
  rank = std::min(static_cast<int64_t>(place), count - 1);
  next = std::min(rank + 1, count - 1);
  fraction = place - static_cast<double>(rank);
}

}  // namespace patchfeed
