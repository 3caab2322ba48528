#include "inspection/array_statistics.h"

#include "base/text.h"
#include "catalog/rank_finder.h"
#include "kernels/summary.h"
#include "stitch/tiles.h"

namespace patchfeed {
namespace {

constexpr size_t kBlock = 4096;
// Each finds two percentiles.
using Finders = std::array<RankFinder, (ArrayStatistics::kPercents.size() + 1) / 2>;

// The file's mark for missing voxels as it reads once scaled. A mark of NaN is left to count as NaN.
std::optional<double> nodata_of(const ArrayInfo& info) {
  if (!info.nodata || info.encoding.scale) return std::nullopt;
  return info.encoding.dtype == DType::kFloat32 ? static_cast<float>(*info.nodata) : *info.nodata;
}

// Visits all values but nodata, a block at a time, as float64 and as float32.
void scan(const Volume& volume, int64_t slab_bytes, FunctionRef<void(int64_t)> advance,
          FunctionRef<void(std::span<const double>, std::span<const float>)> visit) {
  const ArrayInfo& info = volume.info();
  const std::optional<double> nodata = nodata_of(info);
  const Coords tile = tile_of_chunks(info.shape, info.chunk, slab_bytes / static_cast<int64_t>(sizeof(double)));
  read_tiles(volume, DType::kFloat64, tile, [&](const MutableView& view) {
    std::span values(reinterpret_cast<double*>(view.data), view.box.size.product());
    if (nodata) values = {values.begin(), std::remove(values.begin(), values.end(), *nodata)};
    std::array<float, kBlock> floats{};
    for (size_t first = 0; first < values.size(); first += kBlock) {
      const std::span block = values.subspan(first, std::min(kBlock, values.size() - first));
      std::ranges::transform(block, floats.begin(), [](double value) { return static_cast<float>(value); });
      visit(block, std::span(floats).first(block.size()));
    }
    advance(view.box.size.product());
  });
}

}  // namespace

std::map<double, int64_t> ArrayStatistics::classes() const {
  if (tally.fractions > 0) return {};
  return {tally.classes.begin(), tally.classes.end()};
}

ArrayStatistics statistics_of(const Volume& volume, Budget& budget, FunctionRef<void(int64_t, int64_t)> progress) {
  const int64_t slab_bytes = std::clamp(budget.total() / 8, kMiB, 32 * kMiB);
  const Budget::Share share =
      budget.reserve(slab_bytes + volume.working_bytes() + int64_t{std::tuple_size_v<Finders>} * kHistogramBytes,
                     "measuring " + volume.name());
  const int64_t voxels = volume.info().shape.product();
  int64_t done = 0;
  const auto advance = [&](int64_t count) { progress(done += count, 2 * voxels); };

  ArrayStatistics result;
  ValueTally& tally = result.tally;
  Finders finders;
  Summarizer summarizer;
  scan(volume, slab_bytes, advance, [&](std::span<const double> values, std::span<const float> floats) {
    tally.add(values);
    summarizer.add(floats);
    for (RankFinder& finder : finders) finder.add(floats);
  });
  result.nodata = voxels - tally.finite - tally.nans - tally.infinities;
  const Summary summary = summarizer.finish();
  if (summary.count == 0) return result;
  result.mean = summary.mean;
  result.deviation = summary.deviation();

  const auto place = [&](size_t nth) {
    return PercentilePlace(ArrayStatistics::kPercents[std::min(nth, result.percentiles.size() - 1)], summary.count);
  };
  for (size_t i = 0; i < finders.size(); ++i) {
    finders[i].narrow({place(2 * i).rank, place(2 * i).next, place(2 * i + 1).rank, place(2 * i + 1).next});
  }
  // Halves, so that the range of a float64 array cannot overflow.
  const double half_range = tally.highest / 2 - tally.lowest / 2;
  const auto bins = static_cast<double>(result.histogram.size());
  scan(volume, slab_bytes, advance, [&](std::span<const double> values, std::span<const float> floats) {
    for (RankFinder& finder : finders) finder.add(floats);
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      const double bin = half_range > 0 ? (value / 2 - tally.lowest / 2) / half_range * bins : 0;
      ++result.histogram[static_cast<size_t>(std::clamp(bin, 0.0, bins - 1))];
    }
  });
  for (size_t i = 0; i < result.percentiles.size(); ++i) {
    result.percentiles[i] = place(i).between(finders[i / 2].value(i % 2 * 2), finders[i / 2].value(i % 2 * 2 + 1));
  }
  return result;
}

}  // namespace patchfeed
