#include "catalog/value_limits.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "formats/derived_volume.h"

namespace patchfeed {
namespace {

constexpr long double kMissing = std::numeric_limits<long double>::quiet_NaN();

// `Limit` makes an element of this volume from a float32 of the stored one.
template <typename Limit>
class LimitedVolume final : public DerivedVolume {
 public:
  // `rule` differs where `limit` or `nodata` does.
  LimitedVolume(std::shared_ptr<Volume> volume, ArrayInfo info, std::optional<long double> nodata, std::string rule,
                Limit limit)
      : DerivedVolume(std::move(volume), std::move(info), std::move(rule)),
        to_float_(stored().info().encoding, DType::kFloat32, false, {.nodata = nodata, .missing = kMissing}),
        limit_(limit) {}

  void read(const Box& box, Reader& reader, PieceSink sink) const override {
    using Element = decltype(limit_(0.0F));
    constexpr int64_t kBlock = 4096;
    std::array<float, kBlock> values;
    std::array<Element, kBlock> limited;
    stored().read(box, reader, [&](const View& piece) {
      for_each_tile(piece.box, slab_shape(piece.box.size, kBlock), [&](const Box& block) {
        (void)to_float_.copy(piece.slice(block), {reinterpret_cast<std::byte*>(values.data()), block,
                                                  c_strides(block.size, sizeof(float))});
        std::transform(values.begin(), values.begin() + block.size.product(), limited.begin(), limit_);
        sink({reinterpret_cast<const std::byte*>(limited.data()), block, c_strides(block.size, sizeof(Element))});
      });
    });
  }

 private:
  ValueMap to_float_;
  Limit limit_;
};

template <typename Limit>
std::shared_ptr<Volume> limited(std::shared_ptr<Volume> volume, const SourceSpec& source, DType dtype, std::string rule,
                                Limit limit) {
  ArrayInfo info = volume->info();
  const bool is_stated = !info.encoding.narrow && (source.nodata || !source.heeds_file_nodata);
  const std::optional<long double> nodata = is_stated ? source.nodata : info.nodata;
  if (nodata) rule += fmt::format(" missing {:a}", *nodata);
  info.encoding = {dtype};
  info.declared_dtype.reset();
  info.nodata = nodata && dtype == DType::kFloat32 ? std::optional(kMissing) : std::nullopt;
  // The means in a pyramid were taken before any limit.
  info.levels.clear();
  return std::make_shared<LimitedVolume<Limit>>(std::move(volume), std::move(info), nodata, std::move(rule), limit);
}

}  // namespace

std::shared_ptr<Volume> mask_above(std::shared_ptr<Volume> volume, const SourceSpec& source, double threshold) {
  if (std::isnan(threshold)) {
    fail(ErrorCode::kData, "{}: has no number for sources.{}.above_column; fill in its row of the manifest",
         volume->name(), source.name);
  }
  constexpr double kMost = std::numeric_limits<float>::max();
  const auto above = static_cast<float>(std::clamp(threshold, -kMost, kMost));
  return limited(std::move(volume), source, DType::kUInt8, fmt::format("above {:a}", above),
                 [above](float value) { return static_cast<uint8_t>(value > above); });
}

std::shared_ptr<Volume> with_value_limits(std::shared_ptr<Volume> volume, const SourceSpec& source) {
  if (source.above) return mask_above(std::move(volume), source, *source.above);
  if (source.clip.empty()) return volume;
  const auto low = static_cast<float>(source.clip[0]);
  const auto high = static_cast<float>(source.clip[1]);
  // In this order of arguments, NaN stays NaN.
  return limited(std::move(volume), source, DType::kFloat32, fmt::format("clip {:a} {:a}", low, high),
                 [low, high](float value) { return std::min(std::max(value, low), high); });
}

}  // namespace patchfeed
