#include "inspection/value_sample.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "catalog/problem.h"
#include "formats/drawing.h"
#include "formats/formats.h"
#include "kernels/value_map.h"

namespace patchfeed {
namespace {

constexpr int64_t kTileVoxels = 128 * kKiB;
constexpr size_t kFewValues = 32;

// All of the array if it has no more than `most` voxels, and else tiles with some million.
void for_each_sample(const Coords& shape, int64_t most, FunctionRef<void(const Box&)> visit) {
  constexpr int kTiles = 32;
  if (shape.product() <= most) return for_each_tile(Box::whole(shape), slab_shape(shape, 8 * kTileVoxels), visit);
  Box tile = Box::whole(shape);
  while (tile.size.product() > kTileVoxels) {
    const auto longest = static_cast<int>(std::ranges::max_element(tile.size) - tile.size.begin());
    tile.size[longest] = ceil_div(tile.size[longest], 2);
  }
  for (int nth = 0; nth < kTiles; ++nth) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      tile.start[axis] = below(nth_word(nth, axis), shape[axis] - tile.size[axis] + 1);
    }
    visit(tile);
  }
}

// In C order, with `missing` for nodata.
template <typename T>
std::vector<T> read_as(const Volume& volume, const Box& box, DType dtype, std::optional<long double> missing) {
  std::vector<T> values(box.size.product());
  const MutableView target{reinterpret_cast<std::byte*>(values.data()), box, c_strides(box.size, sizeof(T))};
  const ValueMap map(volume.info().encoding, dtype, false,
                     {.nodata = missing ? volume.info().nodata : std::nullopt, .missing = missing.value_or(0)});
  Reader reader(IoMode::kPread);
  volume.read(box, reader, [&](const View& piece) { (void)map.copy(piece, target.slice(piece.box)); });
  return values;
}

// A CT has much air at -1000 and much soft tissue about 0. Signed values of other kinds, such as an MRI's phase, are as
// often at +1000, where a CT has only its hardest bone.
class HounsfieldTally {
 public:
  void add(double value) {
    air_ += std::abs(value + 1000) <= 100 ? 1 : 0;
    tissue_ += std::abs(value) <= 200 ? 1 : 0;
    bone_ += std::abs(value - 1000) <= 100 ? 1 : 0;
    below_air_ += std::abs(value + 1200) < 100 ? 1 : 0;
  }
  [[nodiscard]] bool is_ct(int64_t voxels) const {
    return 50 * std::min(air_, tissue_) > voxels && air_ > 4 * std::max(bone_, below_air_);
  }

 private:
  int64_t air_ = 0;
  int64_t tissue_ = 0;
  int64_t bone_ = 0;
  int64_t below_air_ = 0;
};

void judge(Volume& volume, ValueSample& sample) {
  int64_t voxels = 0;
  int64_t marked = 0;  // not 0
  int64_t changes = 0;
  bool are_whole = true;
  HounsfieldTally tally;
  volume.prepare([] {});
  for_each_sample(volume.info().shape, 32 * kTileVoxels, [&](const Box& box) {
    double last = NAN;
    for (const double value : read_as<double>(volume, box, DType::kFloat64, NAN)) {
      if (std::isnan(value)) continue;
      ++voxels;
      tally.add(value);
      marked += value != 0 ? 1 : 0;
      if (std::exchange(last, value) == value) continue;
      changes += value != 0 ? 1 : 0;
      are_whole &= std::abs(value - std::rint(value)) <= kLabelTolerance;
      if (sample.values.size() <= kFewValues) sample.values.insert(value);
    }
  });
  sample.is_hounsfield = volume.info().frame == Frame::kPatient && tally.is_ct(voxels);
  const int64_t count = std::ssize(sample.values);
  const bool are_few = sample.values.size() <= kFewValues;
  if (!are_few) sample.values.clear();
  // Values that are all but 0 are faint, rather than a label's.
  const bool are_apart = !are_few || (count > 1 && *sample.values.rbegin() - *sample.values.begin() > 0.5);
  if (count < 2 || (are_few && are_whole && voxels < 8 * count)) return;
  // Objects are many, but each is several voxels wide. Few images are that even, and those have few bits.
  const bool has_objects = 8 * changes < marked && volume.info().encoding.dtype != DType::kUInt8;
  sample.kind = are_whole && are_apart && (are_few || has_objects) ? ValueKind::kLabels : ValueKind::kImage;
}

}  // namespace

ValueSample sample_values(Storage& storage, const ArrayName& name) {
  ValueSample sample;
  attempt(
      {}, [&](const Problem& problem) { sample.fault = problem.message; },
      [&] {
        const std::unique_ptr<Volume> volume = open_volume(storage, name);
        const ArrayInfo& info = volume->info();
        if (info.checked_bytes(volume->name()) == 0 || info.shape.rank() == 0) {
          throw Error(ErrorCode::kData, volume->name() + ": has no voxels; replace or remove it");
        }
        sample.info = info;
        sample.is_drawing = dynamic_cast<const Drawing*>(volume.get()) != nullptr;
        sample.lacks_grid = lacks_grid(*volume);
        if (!sample.is_drawing) judge(*volume, sample);
        // Nobody keeps a label as a pyramid of colours.
        if (!info.levels.empty() && info.channel_axis == info.shape.rank() - 1 && info.shape[*info.channel_axis] == 3)
          sample.kind = ValueKind::kImage;
        if (info.is_label) sample.kind = ValueKind::kLabels;
      });
  return sample;
}

Runs runs_of(Volume& volume) {
  Runs runs;
  int64_t place = 0;
  volume.prepare([] {});
  for_each_sample(volume.info().shape, 256 * kMiB, [&](const Box& box) {
    const std::vector<uint8_t> flags = read_as<uint8_t>(volume, box, DType::kBool, 0);
    for (auto end = flags.begin(), first = std::find(end, flags.end(), 1); first != flags.end();
         first = std::find(end, flags.end(), 1)) {
      end = std::find(first, flags.end(), 0);
      runs.emplace_back(place + (first - flags.begin()), place + (end - flags.begin()));
    }
    place += std::ssize(flags);
  });
  return runs;
}

void count_colors(Volume& volume, std::optional<int> channel_axis, std::map<int64_t, int64_t>& counts) {
  Coords shape = volume.info().shape;
  const bool is_grey = !channel_axis || shape[*channel_axis] < 3;
  if (channel_axis) shape[*channel_axis] = 1;
  volume.prepare([] {});
  for_each_sample(shape, 256 * kMiB, [&](Box box) {
    std::vector<int64_t> colors(box.size.product());
    for (int channel = 0; channel < (is_grey ? 1 : 3); ++channel) {
      if (channel_axis) box.start[*channel_axis] = channel;
      const std::vector<uint8_t> values = read_as<uint8_t>(volume, box, DType::kUInt8, std::nullopt);
      for (size_t i = 0; i < colors.size(); ++i)
        colors[i] = is_grey ? values[i] * 0x010101 : colors[i] * 256 + values[i];
    }
    for (auto first = colors.begin(), end = first; first != colors.end(); first = end) {
      end = std::find_if(first, colors.end(), [&](int64_t color) { return color != *first; });
      counts[*first] += end - first;
    }
  });
}

}  // namespace patchfeed
