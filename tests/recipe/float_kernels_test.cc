#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <vector>

#include "core/random.h"
#include "transform/intensity.h"
#include "transform/resampler.h"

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
  std::vector<float> block(4097);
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
  blur(values, footprint.size, 0.8, spare);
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

}  // namespace
}  // namespace patchfeed
