#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "base/random.h"
#include "kernels/color.h"
#include "kernels/intensity.h"
#include "kernels/reducer.h"
#include "kernels/resampler.h"

namespace patchfeed {
namespace {

// Goes through every float kernel, with rows that fill no whole number of vectors and voxels that are outside.
std::vector<float> augmented(Pad pad) {
  const Coords shape{9, 14, 31};
  const Footprint footprint{.size = {5, 7, 37},
                            .pivot = {4, 6.5, 15},
                            .first = {-2, -3, -18},
                            .step = {1, 1, 1},
                            .warp = {{{{0.9, 0.3, -0.1}, {-0.3, 0.9, 0.2}, {0.1, -0.2, 1.1}}}, Elastic{7, 6, 2, 1}},
                            .region = Box::whole(shape),
                            .shape = shape,
                            .stored = {12, 14, 20},
                            .pad = pad};
  std::vector<float> block(4096 + kBlockSlack);
  std::vector<float> controls(4096);
  std::vector<float> values(footprint.size.product());
  const MutableView target{reinterpret_cast<std::byte*>(values.data()), Box::whole(footprint.size),
                           c_strides(footprint.size, sizeof(float))};
  Resampler(footprint, 4096)
      .interpolate(target, {reinterpret_cast<std::byte*>(block.data()), controls}, [&](const MutableView& view) {
        for (int64_t i = 0; i < view.box.size.product(); ++i) {
          block[i] = i % 50 == 0 ? kOutside : static_cast<float>(unit(nth_word(1, i)));
        }
      });
  std::vector<float> spare(values.size());
  add_noise(values, 0.1, 2);
  blur(values, footprint.size, Point{0.8, 0.8, 0.8, 0.8}, spare);
  change_contrast(values, 1.2);
  lower_resolution(values, footprint.size, 0.6, spare);
  change_gamma(values, 1.4, true);
  change_gamma(values, 0.7, false);
  EXPECT_TRUE(float_kernels().any_outside(values));
  EXPECT_GT(float_kernels().sum(values, 0).count, 500);
  // As a field's fill does, since the bits of a NaN are not defined.
  std::ranges::replace_if(
      values, [](float value) { return std::isnan(value); }, -1);
  return values;
}

TEST(FloatKernels, GiveTheSameBitsOnEveryInstructionSet) {
  for (const Pad pad : {Pad::kConstant, Pad::kReflect}) {
    const std::vector<float> best = augmented(pad);
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      EXPECT_EQ(std::memcmp(augmented(pad).data(), best.data(), best.size() * sizeof(float)), 0)
          << hwy::TargetName(target);
    }
    hwy::SetSupportedTargetsForTest(0);
  }
}

// Goes through the kernels of splines, votes, cells and colours, on an oblique source.
std::vector<float> resampled_every_way() {
  const Box stored = Box::whole({20, 24, 90});
  const Footprint footprint{
      .size = {5, 7, 37},
      .pivot = {4, 6.5, 15},
      .first = {-2, -3, -18},
      .step = {1, 1, 1},
      .region = Box::whole({9, 14, 31}),
      .shape = {9, 14, 31},
      .map = StoredMap{{{{1.9, 0.3, 0}, {-0.3, 1.7, 0.1}, {0, 0.2, 2.6}}}, {1, 2, 3}, stored, {0, 0, 0}, {19, 23, 80}}};
  constexpr int64_t kCapacity = 1 << 15;
  std::vector<float> block(Resampler::block_elements(kCapacity, Resampler::Order::kCubic));
  std::vector<float> buffer(kCapacity);
  const Resampler::Workspace room{reinterpret_cast<std::byte*>(block.data())};
  // Few values, so that they can be labels too.
  const auto load = [](const MutableView& view) {
    for (int64_t i = 0; i < view.box.size.product(); ++i) {
      reinterpret_cast<float*>(view.data)[i] = static_cast<float>(nth_word(1, i) % 3 * 70);
    }
  };
  const Reducer reducer(footprint, {1, 2.5, 2.6, 1}, 512);
  auto* const bytes = reinterpret_cast<std::byte*>(buffer.data());
  const size_t count = footprint.size.product();
  std::vector<float> values(4 * count);
  const auto part = [&](size_t nth) { return std::span(values).subspan(nth * count, count); };
  const auto target = [&](size_t nth) {
    return MutableView{reinterpret_cast<std::byte*>(part(nth).data()), Box::whole(footprint.size),
                       c_strides(footprint.size, sizeof(float))};
  };
  Resampler(footprint, kCapacity, Resampler::Order::kCubic).interpolate(target(0), room, load);
  Resampler(footprint, kCapacity).vote(target(1), sizeof(float), 0, room, load);
  const Resampler of_cells(reducer.footprint(), kCapacity);
  of_cells.interpolate(target(2), room, [&](const MutableView& cells) { reducer.average(cells, bytes, load); });
  of_cells.vote(target(3), sizeof(float), 0, room,
                [&](const MutableView& cells) { reducer.vote(cells, sizeof(float), bytes, load); });
  const Rgb rgb{part(0), part(2), part(3)};
  turn_hue(rgb, 0.1);
  change_saturation(rgb, 1.3);
  change_stains(rgb, {1.1, 0.9, 1}, {0.02, -0.03, 0.01}, 255);
  add_bias_field(part(1), footprint.size, [](int64_t term) { return unit(nth_word(2, term)) - 0.5; });
  EXPECT_GT(float_kernels().sum(values, 0).count, 3 * count);
  std::ranges::replace_if(
      values, [](float value) { return std::isnan(value); }, -1);
  return values;
}

TEST(InterpolationKernels, GiveTheSameBitsOnEveryInstructionSet) {
  const std::vector<float> best = resampled_every_way();
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_EQ(std::memcmp(resampled_every_way().data(), best.data(), best.size() * sizeof(float)), 0)
        << hwy::TargetName(target);
  }
  hwy::SetSupportedTargetsForTest(0);
}

// A shift of zero moves nothing, but takes a row off the short cut for those that are straight and inside.
void expect_the_same_taps_either_way(std::span<Walk> walks, int length) {
  const Taps::Row<float> zeros{};
  Taps base{};
  base.corner[1] = base.nearest[1] = 5;
  base.nearest[2] = -1;
  std::array<Taps, 3> taps{};
  float_kernels().locate(base, 7, 9, walks, length, taps[0]);
  float_kernels().locate_nearest(base, 7, 9, walks, length, taps[1]);
  walks[0].shift = zeros.data();
  float_kernels().locate(base, 7, 9, walks, length, taps[2]);
  const auto same = [&](const auto& one, const auto& other) { return std::memcmp(&one, &other, 4 * length) == 0; };
  EXPECT_TRUE(same(taps[0].corner, taps[2].corner));
  EXPECT_TRUE(same(taps[0].nearest, taps[2].nearest));
  EXPECT_TRUE(same(taps[1].nearest, taps[2].nearest));
  for (const Walk& walk : walks) EXPECT_TRUE(same(taps[0].fraction[walk.axis], taps[2].fraction[walk.axis]));
  // A blend loads from the corners beyond the row's length too.
  EXPECT_TRUE(std::ranges::all_of(taps[0].corner, [](int32_t corner) { return corner >= 0 && corner < 41 * 41 * 41; }));
}

TEST(FloatKernels, LocateARowAlikeWhetherOrNotItIsKnownToBeInside) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    int64_t draws = 0;
    // Half of them are eighths, which fall on the edges and halfway between voxels.
    const auto between = [&](double low, double high) {
      const double value = low + (high - low) * unit(nth_word(3, ++draws));
      return static_cast<float>(draws / 7 % 2 == 0 ? std::floor(8 * value) / 8 : value);
    };
    for (int row = 0; row < 2000; ++row) {
      std::vector<Walk> walks(2 + row % 2);
      float stride = 1;
      for (int axis = 0; Walk & walk : walks) {
        walk = {between(-1, 41), between(-0.5, 0.5), nullptr, -0.5F, 39.5F, 0, 0, 0, 39, 38, stride, 0, axis++};
        stride *= 40;
      }
      expect_the_same_taps_either_way(walks, static_cast<int>(between(1, 40)));
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace patchfeed
