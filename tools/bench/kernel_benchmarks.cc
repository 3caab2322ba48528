// The inner loops on one core, each making a patch of 96^3. An item is an output voxel.
#include <benchmark/benchmark.h>

#include <random>
#include <vector>

#include "kernels/converter.h"
#include "kernels/intensity.h"
#include "kernels/resampler.h"
#include "kernels/summary.h"

namespace patchfeed {
namespace {

const Coords kVolume{192, 192, 192};
const Coords kPatch{96, 96, 96};
const Box kMiddle{{48, 48, 48}, kPatch};

std::vector<float> random_values(const Coords& shape) {
  std::mt19937 random(0);
  std::vector<float> values(shape.product());
  for (float& value : values) value = static_cast<float>(random() % 256);
  return values;
}

MutableView view_of(std::vector<float>& values, const Box& box, DType dtype) {
  return {reinterpret_cast<std::byte*>(values.data()), box, c_strides(box.size, size_of(dtype))};
}

// Narrower types read the floats' bytes as their own, which makes no difference to these kernels.
View volume_of(DType dtype) {
  static const std::vector<float> kValues = random_values(kVolume);
  return {reinterpret_cast<const std::byte*>(kValues.data()), Box::whole(kVolume), c_strides(kVolume, size_of(dtype))};
}

void repeat(benchmark::State& state, FunctionRef<void()> make_patch) {
  for ([[maybe_unused]] auto iteration : state) {
    make_patch();
    benchmark::ClobberMemory();
  }
  state.SetItemsProcessed(state.iterations() * kPatch.product());
}

void convert(benchmark::State& state, Encoding from, DType to, bool flipped = false) {
  std::vector<float> patch(kPatch.product() * 2);
  MutableView target = view_of(patch, kMiddle, to);
  if (flipped) {
    target.data += (kPatch[2] - 1) * target.strides[2];
    target.strides[2] *= -1;
  }
  const View source = volume_of(from.dtype).slice(kMiddle);
  const Converter converter(from, to, false);
  repeat(state, [&] { (void)converter.copy(source, target); });
}
BENCHMARK_CAPTURE(convert, float32, {DType::kFloat32}, DType::kFloat32);
BENCHMARK_CAPTURE(convert, uint8, {DType::kUInt8}, DType::kUInt8);
BENCHMARK_CAPTURE(convert, float32_flipped, {DType::kFloat32}, DType::kFloat32, true);
BENCHMARK_CAPTURE(convert, float32_to_float16, {DType::kFloat32}, DType::kFloat16);
BENCHMARK_CAPTURE(convert, int16_to_float32, {DType::kInt16}, DType::kFloat32);
BENCHMARK_CAPTURE(convert, int16_swapped_and_scaled, {DType::kInt16, true, Scale{0.5, -1024}}, DType::kFloat32);
BENCHMARK_CAPTURE(convert, uint8_to_int16, {DType::kUInt8}, DType::kInt16);
BENCHMARK_CAPTURE(convert, uint8_to_int64, {DType::kUInt8}, DType::kInt64);

// Turned about a slanted axis, so that no axis is simple. Images are interpolated, and labels picked.
void resample(benchmark::State& state, DType dtype, std::optional<Elastic> elastic) {
  constexpr int64_t kCapacity = int64_t{1} << 20;
  const Footprint footprint{.size = kPatch,
                            .pivot = {95.5, 95.5, 95.5},
                            .first = {-47.5, -47.5, -47.5},
                            .step = {1, 1, 1},
                            .warp = {{{{0.91, -0.24, 0.33}, {0.33, 0.91, -0.24}, {-0.24, 0.33, 0.91}}}, elastic},
                            .region = Box::whole(kVolume),
                            .shape = kVolume,
                            .stored = kVolume};
  std::vector<float> patch(kPatch.product());
  std::vector<float> block(kCapacity + kBlockSlack);
  std::vector<float> controls(kCapacity);
  const Resampler resampler(footprint, kCapacity);
  Cover cover;
  const Resampler::Workspace workspace{reinterpret_cast<std::byte*>(block.data()), controls, nullptr, &cover};
  const MutableView target = view_of(patch, Box::whole(kPatch), dtype);
  const Converter converter({dtype}, dtype, false);
  const View volume = volume_of(dtype);
  const auto load = [&](const MutableView& to) {
    cover.for_each_part(to.box, [&](const Box& part) { (void)converter.copy(volume.slice(part), to.slice(part)); });
  };
  repeat(state, [&] {
    if (dtype == DType::kFloat32) return resampler.interpolate(target, workspace, load);
    resampler.pick(target, size_of(dtype), 0, workspace, load);
  });
}
BENCHMARK_CAPTURE(resample, image, DType::kFloat32, std::nullopt);
BENCHMARK_CAPTURE(resample, label, DType::kUInt8, std::nullopt);
BENCHMARK_CAPTURE(resample, image_elastic, DType::kFloat32, Elastic{.axes = 7, .spacing = 32, .magnitude = 8});

using Values = std::span<float>;

// Each pass starts from the same values, so its time includes one copy of the patch.
void intensity(benchmark::State& state, void (*change)(Values values, Values spare)) {
  const std::vector<float> original = random_values(kPatch);
  std::vector<float> values;
  std::vector<float> spare(original.size());
  repeat(state, [&] { change(values = original, spare); });
}
BENCHMARK_CAPTURE(intensity, summarize, [](Values values, Values) { benchmark::DoNotOptimize(summarize(values)); });
BENCHMARK_CAPTURE(intensity, noise, [](Values values, Values) { add_noise(values, 0.1, 0); });
BENCHMARK_CAPTURE(intensity, brightness, [](Values values, Values) { change_brightness(values, 1.1); });
BENCHMARK_CAPTURE(intensity, contrast, [](Values values, Values) { change_contrast(values, 1.1); });
BENCHMARK_CAPTURE(intensity, gamma, [](Values values, Values) { change_gamma(values, 1.2, false); });
BENCHMARK_CAPTURE(intensity, blur, [](Values values, Values spare) {
  blur(values, kPatch, std::array{0.75, 0.75, 0.75}, spare);
});
BENCHMARK_CAPTURE(intensity, low_resolution,
                  [](Values values, Values spare) { lower_resolution(values, kPatch, 0.75, spare); });

}  // namespace
}  // namespace patchfeed
