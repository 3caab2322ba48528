#include "formats/volume.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/url.h"
#include "cache/prefetch.h"

namespace patchfeed {
namespace {

// Such a URL would pass for FILE:/inner, with its scheme as the file. A spec's folder may stand before it.
void refuse_unknown_url(std::string_view file, std::string_view inner) {
  const std::string_view scheme = file.substr(file.rfind('/') + 1);
  if (is_url(file) || scheme.empty() || scheme.find('.') != std::string_view::npos) return;
  if (scheme == "root" || is_url(fmt::format("{}://", scheme))) {
    fail(ErrorCode::kData, "{0}:/ has one slash; write {0}://, and keep a URL out of pathlib, which drops the second",
         scheme);
  }
  if (inner.starts_with("//")) {
    fail(ErrorCode::kData, "{}:// is no kind of URL that patchfeed knows; give a plain path, or one of {}", scheme,
         fmt::join(kUrlSchemes, ", "));
  }
}

}  // namespace

ArrayName ArrayName::parse(const std::string& given) {
  const std::string text = without_secrets(given);
  const size_t colon = find_inner(text);
  if (colon == std::string::npos) return {text, ""};
  ArrayName name{text.substr(0, colon), text.substr(colon + 1)};
  refuse_unknown_url(name.file, name.inner);
  return name;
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
