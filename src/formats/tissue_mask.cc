#include "formats/tissue_mask.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "base/number.h"
#include "base/search.h"
#include "formats/formats.h"

namespace patchfeed {
namespace {

constexpr std::string_view kSuffix = "/@tissue";
// Of 255. Glass and empty scanner background stay below it, and pale stains reach it.
constexpr double kUsualSaturation = 20;
// Of 255. The hue of anything darker is noise, as in what the scanner left black.
constexpr float kLeastBrightness = 32;
// The coarsest level that is used has this many pixels on its longer side.
constexpr int64_t kLeastSide = 1024;
constexpr int64_t kTilePixels = 32 * kKiB;
constexpr int64_t kMaxWidth = 64 * kKiB;

struct Threshold {
  float level = 0;
  bool is_saturation = false;  // else any channel must be above it
};

// The least and the greatest of a pixel's channels.
struct Range {
  float least = std::numeric_limits<float>::max();
  float most = std::numeric_limits<float>::lowest();
};

template <typename T>
void add_to_ranges(const View& piece, const ArrayInfo& info, const BasicView<Range>& ranges) {
  const int last = piece.box.rank() - 1;
  const Scale scale = info.encoding.scale.value_or(Scale());
  const double nodata = info.nodata ? static_cast<double>(*info.nodata) : std::numeric_limits<double>::quiet_NaN();
  Coords row_shape = Coords::filled(last + 1, 1);
  // Along the columns, even where the channels come after them.
  const int along = info.channel_axis == last ? last - 1 : last;
  const int64_t count = row_shape[along] = piece.box.size[along];
  const int64_t stride = piece.strides[along];
  const bool is_swapped = info.encoding.swapped;
  for_each_tile(piece.box, row_shape, [&](const Box& row) {
    const char* const in = reinterpret_cast<const char*>(piece.at(row.start));
    Range* const out = ranges.at(row.start);
    for (int64_t i = 0; i < count; ++i) {
      std::array<char, sizeof(T)> bytes;
      std::memcpy(bytes.data(), in + i * stride, sizeof(T));
      if (is_swapped) std::ranges::reverse(bytes);
      const auto stored = static_cast<double>(std::bit_cast<T>(bytes));
      if (stored == nodata) continue;
      const auto value = static_cast<float>(stored * scale.slope + scale.intercept);
      out[i] = {std::min(out[i].least, value), std::max(out[i].most, value)};
    }
  });
}

using AddToRanges = void (*)(const View&, const ArrayInfo&, const BasicView<Range>&);

AddToRanges adder_for(DType dtype) {
  if (dtype == DType::kUInt8) return add_to_ranges<uint8_t>;
  if (dtype == DType::kInt16) return add_to_ranges<int16_t>;
  if (dtype == DType::kUInt16) return add_to_ranges<uint16_t>;
  if (dtype == DType::kInt32) return add_to_ranges<int32_t>;
  return dtype == DType::kFloat32 ? add_to_ranges<float> : nullptr;
}

class TissueMask final : public Volume {
 public:
  // `level` tells where `coarse` lies on the image, on the axes of that.
  TissueMask(const std::string& name, const ArrayInfo& info, std::unique_ptr<Volume> coarse, Level level,
             const Threshold& threshold)
      : Volume(name, info, {}), coarse_(std::move(coarse)), level_(std::move(level)), threshold_(threshold) {}

  [[nodiscard]] const Digest& version() const override {
    std::call_once(has_version_, [&] {
      version_.add("tissue 1")
          .add(coarse_->version())
          .add(shape_text(info().shape))
          .add(fmt::format("{}", threshold_.level));
    });
    return version_;
  }

  bool prepare(Heartbeat heartbeat) override { return coarse_->prepare(heartbeat); }

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    if (box.empty()) return;
    const int x = box.rank() - 1;
    Coords band = box.size;
    band[x] = kMaxWidth;
    std::vector<Range> ranges;
    std::vector<uint8_t> row;
    for_each_tile(box, band, [&](const Box& wanted) {
      const Box under = coarse_box(wanted);
      for_each_tile(under, slab_shape(under.size, kTilePixels), [&](const Box& tile) {
        ranges.assign(tile.size.product(), {});
        const Box source = with_channels(tile);
        BasicView<Range> view{ranges.data(), source, Coords::filled(source.rank(), 0)};
        const Coords strides = c_strides(tile.size, 1);
        for (int axis = 0; axis <= x; ++axis) view.strides[image_axis(axis)] = strides[axis];
        const AddToRanges add = adder_for(coarse_->info().encoding.dtype);
        coarse_->read(source, reader, [&](const View& piece) { add(piece, coarse_->info(), view); });
        enlarge({ranges.data(), tile, strides}, wanted, row, sink);
      });
    });
  }

  void plan(const Box& box, ReadPlan& plan) const override {
    if (!box.empty()) coarse_->plan(with_channels(coarse_box(box)), plan);
  }

  [[nodiscard]] bool warm(int threads, Heartbeat heartbeat) const override { return coarse_->warm(threads, heartbeat); }
  [[nodiscard]] int64_t mappable_bytes() const override { return coarse_->mappable_bytes(); }
  [[nodiscard]] int64_t working_bytes() const override {
    return coarse_->working_bytes() + kTilePixels * static_cast<int64_t>(sizeof(Range)) + kMaxWidth;
  }

 private:
  [[nodiscard]] int image_axis(int axis) const {
    return axis >= coarse_->info().channel_axis.value_or(kMaxRank) ? axis + 1 : axis;
  }

  // The coarse pixel that holds ours.
  [[nodiscard]] int64_t coarse_index(int axis, int64_t index) const {
    const int own = image_axis(axis);
    const double place = std::floor((static_cast<double>(index) - level_.offset[own]) / level_.scale[own] + 0.5);
    return place > 0 ? static_cast<int64_t>(std::min(place, static_cast<double>(coarse_->info().shape[own] - 1))) : 0;
  }

  // The first of `wanted` that lies in this coarse pixel or a later one.
  [[nodiscard]] int64_t first_in(const Box& wanted, int axis, int64_t coarse) const {
    return wanted.start[axis] + first_where(wanted.size[axis], [&](int64_t i) {
             return coarse_index(axis, wanted.start[axis] + i) >= coarse;
           });
  }

  [[nodiscard]] Box coarse_box(Box box) const {
    for (int axis = 0; axis < box.rank(); ++axis) {
      const int64_t last = coarse_index(axis, box.end(axis) - 1);
      box.start[axis] = coarse_index(axis, box.start[axis]);
      box.size[axis] = last - box.start[axis] + 1;
    }
    return box;
  }

  [[nodiscard]] Box with_channels(const Box& box) const {
    const ArrayInfo& coarse = coarse_->info();
    Box all = Box::whole(coarse.shape);
    // A fourth channel is alpha.
    if (threshold_.is_saturation) all.size[coarse.channel_axis.value_or(0)] = 3;
    for (int axis = 0; axis < box.rank(); ++axis) {
      all.start[image_axis(axis)] = box.start[axis];
      all.size[image_axis(axis)] = box.size[axis];
    }
    return all;
  }

  [[nodiscard]] bool is_tissue(const Range& range) const {
    if (!threshold_.is_saturation) return range.most > threshold_.level;
    return range.most >= kLeastBrightness && 255 * (range.most - range.least) > threshold_.level * range.most;
  }

  // Each coarse row is handed on once, for all of our rows that lie in it.
  void enlarge(const BasicView<const Range>& tile, const Box& wanted, std::vector<uint8_t>& row, PieceSink sink) const {
    const int x = wanted.rank() - 1;
    std::vector<int64_t> edges;
    for (int64_t i = tile.box.start[x]; i <= tile.box.end(x); ++i) edges.push_back(first_in(wanted, x, i));
    row.resize(edges.back() - edges.front());
    Coords row_shape = Coords::filled(x + 1, 1);
    row_shape[x] = tile.box.size[x];
    for_each_tile(tile.box, row_shape, [&](const Box& coarse) {
      View piece{reinterpret_cast<const std::byte*>(row.data()), coarse, Coords::filled(x + 1, 0)};
      for (int axis = 0; axis <= x; ++axis) {
        piece.box.start[axis] = first_in(wanted, axis, coarse.start[axis]);
        piece.box.size[axis] = first_in(wanted, axis, coarse.end(axis)) - piece.box.start[axis];
      }
      piece.strides[x] = 1;
      const Range* const ranges = tile.at(coarse.start);
      for (int64_t i = 0; i < coarse.size[x]; ++i) {
        std::fill_n(row.begin() + (edges[i] - edges[0]), edges[i + 1] - edges[i], is_tissue(ranges[i]) ? 1 : 0);
      }
      if (!piece.box.empty()) sink(piece);
    });
  }

  std::unique_ptr<Volume> coarse_;
  Level level_;
  Threshold threshold_;
  mutable std::once_flag has_version_;
  mutable Digest version_;
};

Threshold threshold_for(const ArrayName& name, const ArrayInfo& image) {
  const int64_t channels = image.channel_axis ? image.shape[*image.channel_axis] : 1;
  const bool has_colours = (channels == 3 || channels == 4) && image.encoding.value_dtype() == DType::kUInt8;
  const std::string rest = name.inner.substr(name.inner.rfind(kSuffix) + kSuffix.size());
  if (rest.empty() && has_colours) return {kUsualSaturation, true};
  const std::optional<float> level = rest.empty() ? std::nullopt : parse_number<float>(rest.substr(1));
  if (!level || !std::isfinite(*level)) {
    fail(ErrorCode::kData, "{}: {}, as in {}=20", name.text(),
         has_colours ? "give the least saturation as a number"
                     : "is not 8-bit RGB, so give the value above which it is tissue",
         kSuffix);
  }
  return {*level, has_colours};
}

// The image's description, without its channels.
ArrayInfo mask_info(const ArrayInfo& image) {
  ArrayInfo info{.format = "tissue mask",
                 .unit = image.unit,
                 .affine = image.affine,
                 .frame = image.frame,
                 .crs = image.crs,
                 .is_placeholder = image.is_placeholder,
                 .class_names = {{1, "tissue"}},
                 .is_label = true};
  for (int axis = 0; axis < image.shape.rank(); ++axis) {
    if (axis == image.channel_axis) continue;
    info.shape.push_back(image.shape[axis]);
    if (!image.spacing.empty()) info.spacing.push_back(image.spacing[axis]);
    if (!image.axes.empty()) info.axes.push_back(image.axes[axis]);
  }
  return info;
}

}  // namespace

bool names_tissue_mask(const ArrayName& name) {
  const size_t start = name.inner.rfind('/');
  if (start == std::string::npos) return false;
  const std::string_view last = std::string_view(name.inner).substr(start);
  return last.substr(0, last.find('=')) == kSuffix;
}

std::unique_ptr<Volume> open_tissue_mask(Storage& storage, const ArrayName& name) {
  std::unique_ptr<Volume> volume = open_volume(storage, {name.file, name.inner.substr(0, name.inner.rfind(kSuffix))});
  const ArrayInfo image = volume->info();
  ArrayInfo info = mask_info(image);
  const Threshold threshold = threshold_for(name, image);
  const auto rank = static_cast<size_t>(image.shape.rank());
  Level chosen{{}, image.shape, std::vector<double>(rank, 1), std::vector<double>(rank, 0)};
  for (const Level& level : image.levels) {
    if (*std::ranges::max_element(level.shape) >= kLeastSide) chosen = level;
  }
  if (!chosen.name.file.empty()) volume = open_volume(storage, chosen.name);
  const ArrayInfo& coarse = volume->info();
  if (adder_for(coarse.encoding.dtype) == nullptr || info.shape.rank() == 0 || Box::whole(coarse.shape).empty() ||
      coarse.shape != chosen.shape || coarse.channel_axis != image.channel_axis) {
    fail(ErrorCode::kData, "{}: tissue cannot be found in {} of {}; make a mask file instead", name.text(),
         shape_text(coarse.shape), name_of(coarse.encoding.dtype));
  }
  info.held_bytes = coarse.held_bytes;
  info.access = coarse.access;
  info.notes = {fmt::format("{} above {} in {}", threshold.is_saturation ? "saturation" : "values", threshold.level,
                            shape_text(coarse.shape))};
  return std::make_unique<TissueMask>(name.text(), info, std::move(volume), std::move(chosen), threshold);
}

}  // namespace patchfeed
