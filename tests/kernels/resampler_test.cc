#include "kernels/resampler.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/random.h"
#include "kernels/reducer.h"

namespace patchfeed {
namespace {

constexpr int64_t kCapacity = 600;

class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(mix(seed)) {}
  double between(double low, double high) { return low + (high - low) * unit(nth_word(seed_, ++draws_)); }
  int64_t below(int64_t bound) { return patchfeed::below(nth_word(seed_, ++draws_), bound); }

 private:
  uint64_t seed_;
  int64_t draws_ = 0;
};

// A source that may be tilted, and may cover a part of the subject or none of it.
Footprint random_footprint(Dice& dice) {
  const int rank = static_cast<int>(1 + dice.below(3));
  const Coords none = Coords::filled(rank, 0);
  Footprint footprint{.size = none, .region = {none, none}, .shape = none, .pad = static_cast<Pad>(dice.below(3))};
  StoredMap& map = footprint.map.emplace(StoredMap{.voxels = {none, none}});
  const bool turns = dice.below(2) == 0;
  const bool tilts = dice.below(2) == 0;
  for (int axis = 0; axis < rank; ++axis) {
    footprint.size[axis] = 1 + dice.below(axis + 1 == rank ? 40 : 9);
    footprint.shape[axis] = footprint.region.size[axis] = 1 + dice.below(20);
    footprint.pivot[axis] = dice.between(0, static_cast<double>(footprint.shape[axis]));
    footprint.step[axis] = dice.between(0.5, 2);
    footprint.first[axis] = dice.between(-8, 0);
    map.voxels.size[axis] = 1 + dice.below(60);
    map.from[axis] = -0.5;
    map.to[axis] = static_cast<double>(map.voxels.size[axis]) - 0.5;
    map.offset[axis] = dice.between(-8, 8);
    for (int from = 0; from < rank; ++from) {
      if (turns) footprint.warp.matrix[axis][from] += dice.between(-0.5, 0.5);
      if (tilts) map.matrix[axis][from] = dice.between(-0.4, 0.4);
    }
    map.matrix[axis][axis] = dice.between(0.4, 3);
  }
  return footprint;
}

// Nothing where the output is outside. `is_doubtful` is set where it lies on an edge.
std::optional<Point> naive_index(const Footprint& footprint, const Coords& output, bool& is_doubtful) {
  const StoredMap& map = *footprint.map;
  const int rank = footprint.rank();
  bool is_inside = true;
  const auto test = [&](double place, double from, double to) {
    is_doubtful |= std::min(std::abs(place - from), std::abs(place - to)) < 1e-3;
    is_inside &= footprint.pad != Pad::kConstant || (place >= from && place < to);
  };
  Point place = footprint.pivot;
  for (int axis = 0; axis < rank; ++axis) {
    for (int from = 0; from < rank; ++from) {
      place[axis] += footprint.warp.matrix[axis][from] *
                     (footprint.first[from] + footprint.step[from] * static_cast<double>(output[from]));
    }
    double low = 0;
    auto high = static_cast<double>(footprint.shape[axis] - 1);
    test(place[axis], low - 0.5, high + 0.5);
    if (footprint.pad == Pad::kConstant) continue;
    if (!footprint.is_oblique(axis)) {
      low = std::max(low, std::ceil((map.from[axis] - map.offset[axis]) / map.matrix[axis][axis]));
      high = std::min(high, std::floor((map.to[axis] - map.offset[axis]) / map.matrix[axis][axis]));
    }
    if (high < low) return std::nullopt;
    while (footprint.pad == Pad::kReflect && high > low && (place[axis] < low || place[axis] > high)) {
      place[axis] = 2 * (place[axis] < low ? low : high) - place[axis];
    }
    place[axis] = std::clamp(place[axis], low, high);
  }
  Point index = map.offset;
  for (int axis = 0; axis < rank; ++axis) {
    for (int from = 0; from < rank; ++from) index[axis] += map.matrix[axis][from] * place[from];
    test(index[axis], map.from[axis], map.to[axis]);
    index[axis] = std::clamp(index[axis], 0.0, map.to[axis] - 0.5);
  }
  return is_inside ? std::optional(index) : std::nullopt;
}

// Each stored voxel holds its own index on one axis. With `width`, they go through cells that wide.
void check_against_a_naive_loop(const Footprint& footprint, int axis, double width) {
  const Reducer reducer(footprint, {width, width, width, 1}, kCapacity);
  const Resampler resampler(width > 1 ? reducer.footprint() : footprint, kCapacity);
  std::vector<Box> announced;
  resampler.for_each_block(
      [&](const Box& block) { announced.push_back(width > 1 ? reducer.stored_box(block) : block); });
  const auto load = [&](const MutableView& view) {
    ASSERT_TRUE(footprint.map->voxels.contains(view.box));
    ASSERT_LE(view.box.size.product(), kCapacity);
    EXPECT_TRUE(std::ranges::any_of(announced, [&](const Box& box) { return box.contains(view.box); }));
    for (int64_t i = 0; i < view.box.size.product(); ++i) {
      reinterpret_cast<float*>(view.data)[i] =
          static_cast<float>(view.box.start[axis] + unravel(i, view.box.size)[axis]);
    }
  };
  std::vector<float> block(kCapacity + kBlockSlack);
  std::vector<float> buffer(kCapacity);
  std::vector<float> values(footprint.size.product());
  const auto bytes = [](std::vector<float>& floats) { return reinterpret_cast<std::byte*>(floats.data()); };
  resampler.interpolate(
      {bytes(values), Box::whole(footprint.size), c_strides(footprint.size, sizeof(float))}, {bytes(block)},
      [&](const MutableView& view) { width > 1 ? reducer.average(view, bytes(buffer), load) : load(view); });
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    bool is_doubtful = false;
    const std::optional<Point> index = naive_index(footprint, unravel(i, footprint.size), is_doubtful);
    if (is_doubtful) continue;
    ASSERT_EQ(std::isnan(values[i]), !index) << i;
    // A cell at an edge is cut short, and so its mean is off its middle.
    ASSERT_TRUE(!index || std::abs(values[i] - (*index)[axis]) < (width > 1 ? width / 2 : 1e-3)) << i;
  }
}

TEST(Resampler, PlacesAnyMapUnderAnyPadding) {
  for (int seed = 0; seed < 1500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const Footprint footprint = random_footprint(dice);
    check_against_a_naive_loop(footprint, seed % footprint.rank(), seed % 5 == 0 ? dice.between(2, 9) : 1);
  }
}

// Large enough for its tiles to be trimmed, and for its rows to fill vectors.
Footprint large_footprint(Dice& dice) {
  Footprint footprint = random_footprint(dice);
  const int rank = footprint.rank();
  StoredMap& map = *footprint.map;
  footprint.stored = map.voxels.size;
  for (int axis = 0; axis < rank; ++axis) {
    footprint.size[axis] = 12 + dice.below(axis + 1 == rank ? 50 : 14);
    footprint.shape[axis] = footprint.region.size[axis] = 20 + dice.below(60);
    footprint.pivot[axis] = dice.between(0, static_cast<double>(footprint.shape[axis]));
    footprint.step[axis] = dice.between(0.5, 1.3);
    footprint.first[axis] = -footprint.step[axis] * static_cast<double>(footprint.size[axis]) / 2;
    footprint.stored[axis] = map.voxels.size[axis] = 20 + dice.below(100);
    // As a pyramid's level does, the source may claim a little more than its voxels.
    map.to[axis] = static_cast<double>(map.voxels.size[axis]) - 0.5 + dice.between(0, 3);
    const double density = dice.between(0.5, 1.8);
    if (dice.below(4) > 0) map.matrix[axis] = {};
    map.matrix[axis][axis] = density;
    for (double& weight : footprint.warp.matrix[axis]) weight *= dice.below(9) == 0 ? -1 : 1;
  }
  if (dice.below(2) == 0) footprint.map.reset();
  if (dice.below(3) == 0)
    footprint.warp.elastic = Elastic{static_cast<unsigned>(1 + dice.below((1 << rank) - 1)), 9, 2, 1};
  return footprint;
}

enum class Way { kLinear, kNearest, kVote };

// With `trims`, what the cover leaves out holds another value.
template <typename T>
std::vector<T> resampled(const Footprint& footprint, Way way, bool trims, FunctionRef<T(const Coords&)> value,
                         int64_t* loaded = nullptr) {
  constexpr int64_t kLarge = 60'000;
  std::vector<T> block(Resampler::block_elements(kLarge, Resampler::Order::kLinear));
  std::vector<float> controls(kLarge);
  std::vector<T> values(footprint.size.product());
  Cover cover;
  const Resampler::Workspace room{reinterpret_cast<std::byte*>(block.data()), controls, nullptr,
                                  trims ? &cover : nullptr};
  const MutableView target{reinterpret_cast<std::byte*>(values.data()), Box::whole(footprint.size),
                           c_strides(footprint.size, sizeof(T))};
  const auto load = [&](const MutableView& view) {
    std::fill_n(reinterpret_cast<T*>(view.data), view.box.size.product(), T{111});
    cover.for_each_part(view.box, [&](const Box& part) {
      if (loaded != nullptr) *loaded += part.size.product();
      for_each_tile(part, Coords::filled(part.rank(), 1),
                    [&](const Box& voxel) { *reinterpret_cast<T*>(view.at(voxel.start)) = value(voxel.start); });
    });
  };
  const Resampler resampler(footprint, kLarge);
  if (way == Way::kLinear) resampler.interpolate(target, room, load);
  if (way == Way::kNearest) resampler.pick(target, sizeof(T), 0, room, load);
  if (way == Way::kVote) resampler.vote(target, sizeof(T), 0, room, load);
  return values;
}

TEST(Resampler, UsesNoVoxelThatItsCoverLeavesOut) {
  int64_t all = 0;
  int64_t covered = 0;
  for (int seed = 0; seed < 240 && !HasFailure(); ++seed) {
    Dice dice(seed);
    const Footprint footprint = large_footprint(dice);
    const auto value = [](const Coords& voxel) {
      return static_cast<float>(1 + std::reduce(voxel.begin(), voxel.end()) % 7);
    };
    const auto way = static_cast<Way>(seed % 3);
    const std::vector<float> whole = resampled<float>(footprint, way, false, value, &all);
    const std::vector<float> trimmed = resampled<float>(footprint, way, true, value, &covered);
    const auto same = [](float one, float other) { return one == other || (std::isnan(one) && std::isnan(other)); };
    EXPECT_TRUE(std::ranges::equal(whole, trimmed, same)) << seed;
  }
  EXPECT_LT(covered, all * 19 / 20);
}

// Two labels in blocks, so that some runs of outputs lie within one and others cross edges.
template <typename T>
void check_votes(const Footprint& footprint) {
  const auto is_second = [](const Coords& voxel) {
    int64_t sum = 0;
    for (int axis = 0; axis < voxel.rank(); ++axis) sum += voxel[axis] / (axis + 1 == voxel.rank() ? 37 : 5);
    return sum % 2 == 1;
  };
  const std::vector<float> shares = resampled<float>(
      footprint, Way::kLinear, true, [&](const Coords& voxel) { return is_second(voxel) ? 1.0F : 0.0F; });
  const std::vector<T> votes =
      resampled<T>(footprint, Way::kVote, true, [&](const Coords& voxel) -> T { return is_second(voxel) ? 9 : 4; });
  for (size_t i = 0; i < votes.size(); ++i) {
    if (std::abs(shares[i] - 0.5) < 1e-4) continue;
    const T expected = shares[i] > 0.5 ? 9 : 4;
    ASSERT_EQ(votes[i], std::isnan(shares[i]) ? 0 : expected) << i;
  }
}

TEST(Resampler, VotesForTheLabelWithTheGreaterShare) {
  constexpr std::array kBySize{check_votes<uint8_t>, check_votes<uint16_t>, check_votes<uint32_t>,
                               check_votes<uint64_t>};
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    kBySize[seed % 4](large_footprint(dice));
  }
}

}  // namespace
}  // namespace patchfeed
