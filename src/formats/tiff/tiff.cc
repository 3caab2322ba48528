#include <algorithm>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/image.h"

namespace patchfeed {
namespace tif {
namespace {

std::vector<Series> read_series(const Probe& probe) {
  probe.require_unpacked("TIFF");
  return series_in(probe, read_contents(probe, probe.file, Descriptions::kRead));
}

std::vector<std::string> list(const Probe& probe) {
  const std::vector<Series> all = read_series(probe);
  // A slide's other series are its levels, and photographs of its label and its glass.
  if (all.size() == 1 || all[0].contents().is_aperio || appended_series(all)) return {""};
  std::vector<std::string> arrays;
  arrays.reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) arrays.push_back(fmt::format("/{}", i));
  return arrays;
}

// Null if the pyramid has no such level.
std::unique_ptr<Volume> open_level(const Probe& probe, std::vector<Resolution> pyramid, const std::string& inner) {
  const size_t level = std::ranges::find(pyramid, inner, &Resolution::inner) - pyramid.begin();
  if (level == pyramid.size()) return nullptr;
  complete_level(probe, pyramid, level);
  return open_image(probe, pyramid, level);
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::vector<Series> all = read_series(probe);
  const std::string& inner = probe.name.inner;
  if (inner.empty()) {
    if (std::optional<Series> stack = appended_series(all)) return open_image(probe, {{"", std::move(*stack)}}, 0);
    return open_image(probe, pyramid_of(probe, all, 0), 0);
  }
  // A series may be a level of the first, and /1/2 is a level of the second.
  const std::vector<std::string_view> parts = split(std::string_view(inner).substr(1), '/');
  const size_t index = parse_number<size_t>(parts[0]).value_or(all.size());
  if (index >= all.size()) {
    fail(ErrorCode::kData, "{}: has no array {}; name one from /0 to /{}", probe.name.file, inner, all.size() - 1);
  }
  const std::string name = parts.size() == 1 ? fmt::format("/{}", index) : inner;
  std::unique_ptr<Volume> volume = open_level(probe, pyramid_of(probe, all, 0), name);
  if (!volume) volume = open_level(probe, pyramid_of(probe, all, index), name);
  if (!volume)
    fail(ErrorCode::kData, "{}: has no level {}; patchfeed inspect lists its levels", probe.name.file, inner);
  return volume;
}

}  // namespace
}  // namespace tif

const Format kTiffFormat{"TIFF", [](const Probe& probe) { return tif::has_signature(probe.head); }, tif::open,
                         tif::list, [](const Probe&) { return std::optional<std::string>(""); }};

}  // namespace patchfeed
