#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/series.h"

namespace patchfeed {
namespace tif {
namespace {

bool matches(const Probe& probe) {
  using std::string_view_literals::operator""sv;
  const std::string_view head = probe.head;
  const std::array signatures{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv};
  return std::ranges::count(signatures, head.substr(0, 4)) > 0;
}

std::vector<Series> read_series(const Probe& probe) {
  probe.require_unpacked("TIFF");
  return series_in(probe, std::make_shared<const Contents>(read_contents(probe, probe.file, Descriptions::kRead)));
}

std::vector<std::string> list(const Probe& probe) {
  const size_t count = read_series(probe).size();
  if (count == 1) return {""};
  std::vector<std::string> arrays;
  for (size_t i = 0; i < count; ++i) arrays.push_back(fmt::format("/{}", i));
  return arrays;
}

std::unique_ptr<Volume> open(const Probe& probe) {
  const std::vector<Series> all = read_series(probe);
  const std::string& inner = probe.name.inner;
  const size_t index = inner.empty() ? 0 : parse_number<size_t>(std::string_view(inner).substr(1)).value_or(all.size());
  if (index >= all.size()) {
    fail(ErrorCode::kData, "{}: has no array {}; name one from /0 to /{}", probe.name.file, inner, all.size() - 1);
  }
  return make_series_volume(probe.storage, probe.name.text(), all[index]);
}

// Runs of digits compare as numbers, so that z2 comes before z10.
std::string natural_key(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789";
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of(kDigits), name.size());
    const size_t zeros = std::min(name.find_first_not_of('0'), digits);
    key += digits == 0 ? lowercase(name.substr(0, 1))
                       : fmt::format("{:03}{}", digits - zeros, name.substr(zeros, digits - zeros));
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

// By name, unlike everything else: a damaged slice must be an error, not a file to pass over.
std::vector<std::string> slice_names(const Probe& probe) {
  std::vector<std::pair<std::string, std::string>> keyed;
  for (std::string& name : names_in_folder(probe, probe.name.file)) {
    const std::string lower = lowercase(name);
    if (lower.ends_with(".tif") || lower.ends_with(".tiff")) keyed.emplace_back(natural_key(name), name);
  }
  std::ranges::sort(keyed);
  std::vector<std::string> names;
  names.reserve(keyed.size());
  for (auto& [key, name] : keyed) names.push_back(std::move(name));
  return names;
}

std::unique_ptr<Volume> open_slices(const Probe& probe) {
  const std::string& folder = probe.name.file;
  const std::vector<std::string> names = slice_names(probe);
  if (names.empty()) fail(ErrorCode::kData, "{}: its slices vanished; restore them and open again", folder);
  Series stack{"TIFF slices"};
  Coords slice_shape;
  for (const std::string& name : names) {
    Contents contents =
        read_contents(probe, probe.storage.files.open(fmt::format("{}/{}", folder, name)), Descriptions::kSkipped);
    const Series slice = plain_series(std::make_shared<const Contents>(std::move(contents))).front();
    if (stack.pages.empty()) slice_shape = slice.shape;
    const PageType& type = slice.pages[0].page->type;
    const PageType& first_type = stack.pages.empty() ? type : stack.pages[0].page->type;
    if (slice.shape != slice_shape || type != first_type) {
      fail(ErrorCode::kData,
           "{}/{}: its shape or dtype ({}, {} bits) differs from {} ({}, {} bits); move it out of the folder", folder,
           name, shape_text(slice.shape), type.bits, names[0], shape_text(slice_shape), first_type.bits);
    }
    stack.pages.insert(stack.pages.end(), slice.pages.begin(), slice.pages.end());
  }
  stack.shape = {std::ssize(names)};
  stack.spacing = {0};
  stack.add_outer_axis(std::ssize(stack.pages) / std::ssize(names), 0, true, folder);
  stack.add_page_axes(stack.pages[0].contents->geographic_steps, folder);
  return make_series_volume(probe.storage, folder, stack);
}

}  // namespace
}  // namespace tif

const Format kTiffFormat{"TIFF", tif::matches, tif::open, tif::list,
                         [](const Probe&) { return std::optional<std::string>(""); }};
const Format kTiffSlicesFormat{"TIFF slices", [](const Probe& probe) { return !tif::slice_names(probe).empty(); },
                               tif::open_slices};

}  // namespace patchfeed
