#include "stitch/missing_voxels.h"

#include <cmath>
#include <limits>

#include "base/number.h"
#include "base/text.h"
#include "formats/formats.h"
#include "formats/masked_volume.h"
#include "kernels/value_map.h"

namespace patchfeed {
namespace {

constexpr long double kNan = std::numeric_limits<long double>::quiet_NaN();

long double value_of(const NodataSource& source) { return parse_number<long double>(source.value).value_or(kNan); }

}  // namespace

MissingVoxels::MissingVoxels(const NodataSource& source)
    : storage_(std::make_unique<Storage>(StorageOptions{.memory = 128 * kMiB, .cache_size = 0})),
      volume_(open_volume(*storage_, ArrayName::parse(source.array))),
      axes_(source.axes),
      nodata_(value_of(source)) {
  if (!has_mask(*volume_)) return;
  volume_ = mark_missing(std::move(volume_));
  nodata_ = volume_->info().nodata.value_or(kNan);
}

MissingVoxels::~MissingVoxels() = default;

std::unique_ptr<MissingVoxels> MissingVoxels::open(const NodataSource& source, Heartbeat heartbeat) {
  // Another machine may have another file under the same path. A folder's mtime moves when a label is added.
  const auto inode = [](const std::string& mark) { return mark.substr(0, mark.find(' ')); };
  if (source.array.empty() || inode(file_mark(ArrayName::parse(source.array).file)) != inode(source.mark))
    return nullptr;
  std::unique_ptr<MissingVoxels> missing;
  try {
    missing.reset(new MissingVoxels(source));
  } catch (const Error&) {
    return nullptr;
  }
  missing->volume_->prepare(heartbeat);
  if (missing->volume_->info().access == Access::kUnpacked) (void)missing->volume_->warm(1, heartbeat);
  return missing;
}

std::vector<std::byte> MissingVoxels::valid_in(const Box& box) const {
  return valid_voxels(*volume_, nodata_, axes_, box);
}

std::vector<std::byte> valid_voxels(const Volume& volume, long double nodata, const Coords& axes, const Box& box) {
  Box all = Box::whole(volume.info().shape);
  Coords plane = Coords::filled(all.rank(), 1);
  // A mask is one for all channels, but for an alpha channel, which is never the first.
  if (volume.info().encoding.narrow) all.size = plane;
  for (int axis = 0; axis < box.rank(); ++axis) {
    const auto own = static_cast<int>(axes[axis]);
    all.start[own] = box.start[axis];
    all.size[own] = plane[own] = box.size[axis];
  }
  const ValueMap is_valid(volume.info().encoding, DType::kUInt8, false,
                          {.nodata = nodata, .missing = 0, .otherwise = 1});
  std::vector<std::byte> valid(box.size.product());
  std::vector<std::byte> channel(valid.size());
  for_each_tile(all, plane, [&](const Box& part) {
    if (std::ranges::count(valid, std::byte{0}) == 0) return;
    const MutableView target{channel.data(), part, c_strides(plane, 1)};
    Reader reader(IoMode::kPread);
    volume.read(part, reader, [&](const View& piece) { (void)is_valid.copy(piece, target.slice(piece.box)); });
    for (size_t i = 0; i < valid.size(); ++i) valid[i] |= channel[i];
  });
  return valid;
}

std::optional<long double> nodata_for(const NodataSource& source, DType dtype, int64_t classes) {
  if (source.array.empty() || dtype == DType::kBool) return std::nullopt;
  const long double value = value_of(source);
  const bool is_float = kind_of(dtype) == 'f';
  const bool is_likely = value >= 0 && value < static_cast<long double>(std::max<int64_t>(classes, 2));
  // A narrow float would round it to one of the predictions' values.
  if (source.is_shown && !is_likely && dtype != DType::kFloat16 && can_hold(dtype, value))
    return dtype == DType::kFloat32 ? static_cast<float>(value) : value;
  return is_float ? std::optional(kNan) : std::nullopt;
}

}  // namespace patchfeed
