#include <tiffio.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "formats/pyramid_factors.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/image.h"

namespace patchfeed::tif {
namespace {

constexpr size_t kMaxLevels = 64;

std::array<int64_t, 2> pixels_of(const Page& page) { return {page.type.shape[kColumn], page.type.shape[kRow]}; }

// Whether `page` has the samples and the proportions of `full`, in fewer pixels.
bool is_smaller_copy(const Page& page, const Page& full) {
  PageType type = page.type;
  if (full.type.shape[kSample] > 1 && type.shape[kPlane] > 1) std::swap(type.shape[kPlane], type.shape[kSample]);
  type.shape[kRow] = full.type.shape[kRow];
  type.shape[kColumn] = full.type.shape[kColumn];
  const auto [width, height] = pixels_of(page);
  const auto [full_width, full_height] = pixels_of(full);
  if (type != full.type || page.is_mask || width > full_width || height > full_height ||
      pixels_of(page) == pixels_of(full))
    return false;
  const double across = static_cast<double>(width) / static_cast<double>(full_width);
  const double down = static_cast<double>(height) / static_cast<double>(full_height);
  return std::abs(across - down) <= 2 / static_cast<double>(std::min(full_width, full_height));
}

// With the axes of `full`, whose samples may lie together where its own lie apart, as in GDAL's .ovr files.
Series shaped_like(const Series& full, std::vector<PlacedPage> pages) {
  Series level{.shape = full.shape, .axis_of = full.axis_of, .letters = full.letters, .pages = std::move(pages)};
  const auto& shape = level.page().type.shape;
  for (const int own : {kRow, kColumn}) level.shape[level.axis_of.at(own)] = shape.at(own);
  if (shape[kPlane] != full.page().type.shape[kPlane]) std::swap(level.axis_of[kPlane], level.axis_of[kSample]);
  return level;
}

// A slide's thumbnail and label, and a camera's preview, are in strips.
bool is_level(const Series& series, const Series& full) {
  const Page& page = series.page();
  if (series.pages.size() != full.pages.size() || series.one_directory || !is_smaller_copy(page, full.page()))
    return false;
  return full.contents().is_geotiff() ? page.is_reduced : page.tiled && (page.is_reduced || full.page().tiled);
}

// GDAL keeps masks and overviews in files beside one that it may not change.
std::vector<Series> series_beside(const Probe& probe, std::string_view extension) try {
  const auto file = probe.storage.files.open_if_present(fmt::format("{}{}", probe.name.file, extension));
  if (!file) return {};
  return has_signature(file->read_text(0, 4)) ? plain_series(read_contents(probe, file, Descriptions::kSkipped))
                                              : std::vector<Series>();
} catch (const Error& error) {
  // A bucket answers so for what is absent, to a reader who may not list it.
  if (error.code() != ErrorCode::kAccess || probe.file->descriptor()) throw;
  return {};
}

// The `number`th sub-directory of a page, as a file of one page.
PlacedPage subdirectory(const Probe& probe, const PlacedPage& parent, size_t number) {
  const std::shared_ptr<const File>& file = parent.contents->file;
  const std::vector<uint64_t> offsets = TiffFile(file, parent.page->directory).subdirectories();
  if (number >= offsets.size() || offsets[number] == 0) return {};
  // Some programs keep other things than images there.
  if (!Directory(*file, offsets[number]).has(TIFFTAG_IMAGEWIDTH)) return {};
  probe.memory.add(Probe::kBytesForAFile);
  TiffFile tiff(file, offsets[number]);
  auto contents = std::make_shared<Contents>(Contents{.file = file, .pages = {tiff.page()}});
  contents->pages[0].raw_offset = tiff.raw_offset(contents->pages[0]);
  contents->directory_bytes = tiff.directory_bytes();
  return {contents, contents->pages.data()};
}

void add_subdirectories(const Probe& probe, const Series& full, std::vector<Resolution>& pyramid) {
  for (size_t number = 0; number < kMaxLevels; ++number) {
    const PlacedPage placed = subdirectory(probe, full.pages[0], number);
    if (placed.page == nullptr || !is_smaller_copy(*placed.page, full.page())) return;
    if (full.format != "OME-TIFF" && !placed.page->is_reduced && !placed.page->tiled) return;
    pyramid.push_back({.inner = fmt::format("{}/{}", pyramid[0].inner, number + 1),
                       .series = shaped_like(full, {placed}),
                       .subdirectory = number});
  }
}

// `prefix` and its place among `candidates`, counted from `first`, make a level's name.
void add_levels(const std::vector<Series>& candidates, std::string_view prefix, size_t first,
                std::vector<Resolution>& pyramid) {
  for (size_t i = 0; i < candidates.size() && pyramid.size() <= kMaxLevels; ++i) {
    if (is_level(candidates[i], pyramid[0].series))
      pyramid.push_back({fmt::format("{}/{}", prefix, first + i), shaped_like(pyramid[0].series, candidates[i].pages)});
  }
}

std::optional<Series> mask_among(const Series& series, const std::vector<Series>& candidates, bool must_be_tagged) {
  Coords pixels;
  for (int axis = 0; axis < series.shape.rank(); ++axis) {
    if (axis != series.channel_axis()) pixels.push_back(series.shape[axis]);
  }
  const auto mask = std::ranges::find_if(candidates, [&](const Series& one) {
    return (one.page().is_mask || !must_be_tagged) && one.page().type.bits <= 8 && one.shape == pixels;
  });
  return series.page().is_mask || pixels.rank() == 0 || mask == candidates.end() ? std::nullopt : std::optional(*mask);
}

void add_masks(const Probe& probe, const std::vector<Series>& all, std::vector<Resolution>& pyramid) {
  for (Resolution& one : pyramid) one.mask = mask_of(one.series, all);
  if (pyramid[0].mask || !all[0].contents().is_geotiff()) return;
  const std::vector<Series> beside = series_beside(probe, ".msk");
  for (Resolution& one : pyramid) one.mask = mask_among(one.series, beside, false);
}

}  // namespace

std::optional<Series> mask_of(const Series& series, const std::vector<Series>& all) {
  return mask_among(series, all, true);
}

std::vector<Resolution> pyramid_of(const Probe& probe, const std::vector<Series>& all, size_t index) {
  const Series& full = all[index];
  const bool is_geotiff = full.contents().is_geotiff();
  std::vector<Resolution> pyramid{{fmt::format("/{}", index), full}};
  if (full.axis_of[kRow] >= 0 && full.axis_of[kColumn] >= 0 && !full.one_directory) {
    if (full.page().has_subdirectories) add_subdirectories(probe, full, pyramid);
    if (pyramid.size() == 1 && index == 0) add_levels(all, "", 0, pyramid);
    if (pyramid.size() == 1 && index == 0 && is_geotiff) add_levels(series_beside(probe, ".ovr"), "/0", 1, pyramid);
  }
  const std::array<int64_t, 2> size = pixels_of(full.page());
  for (Resolution& one : std::span(pyramid).subspan(1)) {
    const auto [width, height] = pixels_of(one.series.page());
    // GDAL stretches an overview over all of the image.
    one.factors = is_geotiff ? std::array{static_cast<double>(size[0]) / static_cast<double>(width),
                                          static_cast<double>(size[1]) / static_cast<double>(height)}
                             : pyramid_factors(size, {width, height});
  }
  std::ranges::stable_sort(pyramid, {}, &Resolution::factors);
  add_masks(probe, all, pyramid);
  return pyramid;
}

void complete_level(const Probe& probe, std::vector<Resolution>& pyramid, size_t level) {
  Resolution& own = pyramid[level];
  if (!own.subdirectory) return;
  for (const PlacedPage& parent : std::span(pyramid[0].series.pages).subspan(1)) {
    const PlacedPage placed = subdirectory(probe, parent, *own.subdirectory);
    if (placed.page == nullptr || placed.page->type != own.series.page().type) {
      fail(ErrorCode::kData, "{}: some planes lack this level of the pyramid; write the file again", probe.name.text());
    }
    own.series.pages.push_back(placed);
  }
}

}  // namespace patchfeed::tif
