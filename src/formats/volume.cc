#include "formats/volume.h"

#include "base/error.h"
#include "base/url.h"
#include "cache/prefetch.h"

namespace patchfeed {

ArrayName ArrayName::parse(const std::string& given) {
  const std::string text = without_secrets(given);
  const size_t colon = find_inner(text);
  if (colon == std::string::npos) return {text, ""};
  return {text.substr(0, colon), text.substr(colon + 1)};
}

void add_axis(Coords& shape, int64_t length, const std::string& name) {
  if (shape.rank() == kMaxRank) fail(ErrorCode::kData, "{}: has more than {} axes; reshape it", name, kMaxRank);
  shape.push_back(length);
}

Volume::Volume(std::string name, ArrayInfo info, const Digest& version)
    : name_(std::move(name)), info_(std::move(info)), version_(version) {
  // Statistics are cached by version, and a scale may come from other files than the values.
  if (const auto& scale = info_.encoding.scale) version_.add(fmt::format("{:a} {:a}", scale->slope, scale->intercept));
}

void Volume::read_ahead(const Box& box) const {
  if (is_url(name())) return prefetch([&](ReadPlan& wanted) { plan(box, wanted); });
  ReadPlan needs;
  plan(box, needs);
  for (const Extent& range : needs.ranges) range.file->will_need(range.offset, range.size);
}

int64_t ArrayInfo::checked_bytes(const std::string& name) const {
  const int64_t bytes = checked_product(shape, size_of(encoding.dtype));
  if (bytes < 0) {
    fail(ErrorCode::kData, "{}: its header gives the impossible shape {}; write the file again", name,
         shape_text(shape));
  }
  return bytes;
}

std::vector<int> ArrayInfo::placed_axes() const {
  const bool names_space = std::ranges::count(axes, AxisKind::kSpace, &NamedAxis::kind) > 0;
  const AxisKind wanted = names_space ? AxisKind::kSpace : AxisKind::kUnknown;
  std::vector<int> placed;
  for (int axis = shape.rank() - 1; axis >= 0 && placed.size() < 3; --axis) {
    if (axis != channel_axis && (axes.empty() || axes[axis].kind == wanted)) placed.push_back(axis);
  }
  return placed;
}

}  // namespace patchfeed
