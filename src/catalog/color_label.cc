// A label from the colours of an RGB mask.
#include <algorithm>
#include <map>
#include <utility>

#include "base/error.h"
#include "catalog/composed_label.h"
#include "catalog/label_volume.h"

namespace patchfeed {
namespace {

Digest digest_of(const std::map<int64_t, int64_t>& colors) {
  Digest digest = Digest().add("colours 1");
  for (const auto& [color, label] : colors) digest.add(color).add(label);
  return digest;
}

class ColorLabel final : public ComposedLabel {
 public:
  ColorLabel(Storage& storage, const SourceSpec& source, const std::shared_ptr<Volume>& volume, std::optional<int> axis)
      : ComposedLabel(storage, source, volume->name(), {volume}, axis, digest_of(source.colors)),
        source_name_(source.name),
        colors_(source.colors.begin(), source.colors.end()) {}

 private:
  void compose(const Box& tile, Reader& reader, std::span<uint16_t> labels, std::byte* scratch) const override {
    const size_t count = labels.size();
    // Programs save a mask as grey where all its colours are.
    const size_t step = channels() < 3 ? 0 : count;
    const ValueMap map(part_info(0).encoding, DType::kUInt8, false, {});
    for_each_channel([&](size_t part, int64_t channel) {
      read_channel(part, channel, tile, map, 1, scratch + channel * count, reader);
    });
    const auto* const bytes = reinterpret_cast<const uint8_t*>(scratch);
    int64_t last = -1;
    uint16_t label = 0;
    for (size_t i = 0; i < count; ++i) {
      const int64_t color = (bytes[i] * 256 + bytes[i + step]) * 256 + bytes[i + 2 * step];
      if (std::exchange(last, color) != color) label = label_of(color);
      labels[i] = label;
    }
  }

  void for_each_channel(FunctionRef<void(size_t, int64_t)> visit) const override {
    for (int64_t channel = 0; channel < (channels() < 3 ? 1 : 3); ++channel) visit(0, channel);
  }

  [[nodiscard]] uint16_t label_of(int64_t color) const {
    const auto found = std::ranges::lower_bound(colors_, std::pair(color, int64_t{0}));
    if (found != colors_.end() && found->first == color) return static_cast<uint16_t>(found->second);
    if (colors_.front().second == kNearestColor) {
      const auto distance = [&](const auto& entry) {
        const auto square = [&](int64_t unit) {
          return (entry.first / unit % 256 - color / unit % 256) * (entry.first / unit % 256 - color / unit % 256);
        };
        return square(1) + square(256) + square(65536);
      };
      return static_cast<uint16_t>(std::ranges::min_element(colors_.begin() + 1, colors_.end(), {}, distance)->second);
    }
    if (colors_.front().first == SourceSpec::kOtherColors) return static_cast<uint16_t>(colors_.front().second);
    fail(ErrorCode::kData,
         "{}: has the colour #{:06x}, which sources.{}.colors lacks; add it, give all other colours a label under "
         "\"*\", or set nearest_color: true",
         name(), color, source_name_);
  }

  std::string source_name_;
  std::vector<std::pair<int64_t, int64_t>> colors_;
};

}  // namespace

std::unique_ptr<Volume> label_of_colors(Storage& storage, const SourceSpec& source,
                                        const std::shared_ptr<Volume>& volume) {
  const ArrayInfo& info = volume->info();
  const std::optional<int> axis = channel_axis_of(source, info);
  if (info.encoding.value_dtype() != DType::kUInt8 || (axis && info.shape[*axis] > 4)) {
    fail(ErrorCode::kData, "{}: is no image of 8-bit colours, for sources.{}.colors; use remap for its values",
         volume->name(), source.name);
  }
  return std::make_unique<ColorLabel>(storage, source, volume, axis);
}

}  // namespace patchfeed
