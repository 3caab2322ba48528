#include "cache/cutout_choice.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace patchfeed {

double worth_of_decoding(int64_t cache_bytes, double turns_for_a_read, double free_share) {
  // Measured: at this worth, patches of about a chunk's size leave the usual share free, whatever the data's size.
  constexpr double kUsualWorth = 7;
  constexpr double kUsualFreeShare = 0.08;
  // Any steeper, and the cache would swing between full and empty.
  constexpr double kSteepness = 12;
  return kUsualWorth * static_cast<double>(cache_bytes) * turns_for_a_read *
         std::exp(kSteepness * (free_share - kUsualFreeShare));
}

double effort_of(int64_t chunk_bytes, int64_t stored_bytes) {
  constexpr double kLeast = 0.15;
  constexpr double kUsualRatio = 0.5;
  const double ratio = static_cast<double>(stored_bytes) / static_cast<double>(chunk_bytes);
  return stored_bytes == 0 ? 1 : std::min(1.0, kLeast + ratio / kUsualRatio);
}

// Works backwards through the moments at which the chunk could be at hand: now, which is 0, and each read.
std::optional<size_t> cutouts_to_keep(const CutoutCosts& costs) {
  const size_t count = costs.reads.size();
  const auto time_of = [&](size_t moment) {
    return static_cast<double>(moment == 0 ? 0 : moment > count ? costs.unknown_wait : costs.reads[moment - 1].wait);
  };
  size_t last_firm = count;
  while (last_firm > 0 && !costs.reads[last_firm - 1].is_firm) --last_firm;

  std::array<double, CutoutCosts::kMostReads + 2> cheapest_from{};
  std::optional<size_t> choice;
  for (size_t moment = count + 1; moment-- > 0;) {
    double& cheapest = cheapest_from.at(moment);
    cheapest =
        static_cast<double>(costs.chunk_bytes) * (time_of(moment + 1) - time_of(moment)) + cheapest_from.at(moment + 1);
    choice.reset();
    double cutouts = 0;
    for (size_t again = moment + 1; again <= count + 1; ++again) {
      if (const double cost = cutouts + costs.decoding + cheapest_from.at(again);
          again > last_firm && cost < cheapest) {
        cheapest = cost;
        choice = again - 1;
      }
      if (again <= count)
        cutouts += static_cast<double>(costs.reads[again - 1].bytes) * (time_of(again) - time_of(moment));
    }
  }
  return choice;
}

}  // namespace patchfeed
