#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/slice_order.h"
#include "formats/text_fields.h"
#include "formats/tiff/geotags.h"
#include "formats/tiff/image.h"

namespace patchfeed {
namespace tif {
namespace {

constexpr size_t kAskedTogether = 256;

// By name, unlike everything else: a damaged slice must be an error, not a file to pass over.
std::vector<std::string> slice_names(const Probe& probe) {
  std::vector<std::string> names = names_in_folder(probe, probe.name.file);
  std::erase_if(names, [](const std::string& name) {
    const std::string lower = lowercase(name);
    return !lower.ends_with(".tif") && !lower.ends_with(".tiff");
  });
  return names;
}

Resolution read_slice(const Probe& probe, const std::string& path) {
  const std::vector<Series> all =
      plain_series(read_contents(probe, probe.storage.files.open(path), Descriptions::kSkipped));
  return {.series = all[0], .mask = mask_of(all[0], all)};
}

bool lie_together(const GeoTags& a, const GeoTags& b) {
  if (a.numbers == b.numbers) return true;
  const GeoPlace first = place_of(a);
  const GeoPlace second = place_of(b);
  if (!first.affine || !second.affine) return !first.affine && !second.affine;
  for (size_t row = 0; row < 2; ++row) {
    for (size_t column = 0; column < 4; ++column) {
      const double slack = first.steps[0] * (column == 3 ? 0.1 : 1e-6);
      if (std::abs((*first.affine)[row][column] - (*second.affine)[row][column]) > slack) return false;
    }
  }
  return first.crs == second.crs;
}

// What keeps two slices from being read as one array; empty if nothing does.
std::string_view difference(const Resolution& slice, const Resolution& model) {
  const Contents& a = slice.series.contents();
  const Contents& b = model.series.contents();
  const auto are_equal = [](const Scale& x, const Scale& y) {
    return x.slope == y.slope && x.intercept == y.intercept;
  };
  if (!lie_together(a.geotags, b.geotags)) return "place";
  if (!std::ranges::equal(a.band_scales, b.band_scales, are_equal) || a.calibration != b.calibration)
    return "scale of values";
  const auto is_nan = [](const Contents& one) { return std::isnan(one.nodata.value.value_or(0)); };
  if (a.nodata.value != b.nodata.value && !(is_nan(a) && is_nan(b))) return "nodata";
  const auto mask_type = [](const Resolution& one) { return one.mask ? one.mask->page().type : PageType{}; };
  return mask_type(slice) != mask_type(model) ? "mask" : "";
}

void check_alike(const Resolution& slice, const Resolution& model) {
  const Series& own = slice.series;
  const Series& first = model.series;
  if (own.shape != first.shape || own.page().type != first.page().type) {
    fail(ErrorCode::kData,
         "{}: its shape or dtype ({}, {} bits) differs from {} ({}, {} bits); move it out of the folder",
         own.contents().file->name(), shape_text(own.shape), own.page().type.bits, first.contents().file->name(),
         shape_text(first.shape), first.page().type.bits);
  }
  if (const std::string_view what = difference(slice, model); !what.empty()) {
    fail(ErrorCode::kData,
         "{}: its {} differs from that of {}, so they are not slices of one stack; name the files as subjects, or as a "
         "list of channels",
         own.contents().file->name(), what, first.contents().file->name());
  }
}

// A file's own pages are its channels.
void add_axes(Series& stack, int64_t slices, const std::string& folder) {
  stack.shape = {slices};
  stack.letters.assign(1, ' ');
  stack.spacing = {0};
  stack.add_outer_axis('c', std::ssize(stack.pages) / slices, 0, folder);
  stack.add_page_axes({}, folder);
}

std::unique_ptr<Volume> open_slices(const Probe& probe) {
  const std::string& folder = probe.name.file;
  std::vector<std::string> names = slice_names(probe);
  if (names.empty()) fail(ErrorCode::kData, "{}: its slices vanished; restore them and open again", folder);
  probe.memory.add((256 + std::ssize(folder)) * std::ssize(names));
  sort_slices(names, folder);
  Series stack{"TIFF slices"};
  Series masks;
  std::optional<Resolution> model;
  for (std::string& name : names) name = fmt::format("{}/{}", folder, name);
  for (size_t i = 0; i < names.size(); ++i) {
    if (i % kAskedTogether == 0) {
      probe.storage.files.look_ahead(std::span(names).subspan(i, std::min(kAskedTogether, names.size() - i)));
    }
    const Resolution slice = read_slice(probe, names[i]);
    if (!model) model = slice;
    check_alike(slice, *model);
    stack.pages.insert(stack.pages.end(), slice.series.pages.begin(), slice.series.pages.end());
    if (slice.mask && slice.series.pages.size() == 1) masks.pages.push_back(slice.mask->pages[0]);
  }
  add_axes(stack, std::ssize(names), folder);
  std::vector<Resolution> image{{.series = std::move(stack)}};
  if (!masks.pages.empty()) add_axes(image[0].mask.emplace(std::move(masks)), std::ssize(names), folder);
  return open_image(probe, image, 0);
}

}  // namespace
}  // namespace tif

const Format kTiffSlicesFormat{"TIFF slices", [](const Probe& probe) { return !tif::slice_names(probe).empty(); },
                               tif::open_slices};

}  // namespace patchfeed
