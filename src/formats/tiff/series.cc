#include "formats/tiff/series.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/text_fields.h"

namespace patchfeed::tif {
namespace {

constexpr uint32_t kDescriptionTag = 270;
constexpr uint32_t kModelPixelScaleTag = 33550;
constexpr uint32_t kModelTransformationTag = 34264;
constexpr uint32_t kStkPlanesTag = 33629;
constexpr uint32_t kLsmTag = 34412;
constexpr uint32_t kGdalNodataTag = 42113;
constexpr int64_t kMaxDescriptionBytes = 64 * kMiB;
// Ours, with room for vectors to grow, and the library's tables against loops.
constexpr int64_t kBytesForAPage = 352;
constexpr int64_t kBytesForASeries = 768;

// tifffile writes {"shape": [2, 3, 4], ...}, and once wrote shape=(2,3,4). This gives what is between the brackets.
std::optional<std::string_view> shape_in(std::string_view description) {
  const size_t key = description.starts_with('{') ? description.find("\"shape\":") : std::string_view::npos;
  if (key == std::string_view::npos && !description.starts_with("shape=")) return std::nullopt;
  const size_t start = description.find_first_of("[(", key == std::string_view::npos ? 0 : key);
  const size_t end = description.find_first_of("])", start);
  if (end == std::string_view::npos) return std::nullopt;
  return description.substr(start + 1, end - start - 1);
}

int64_t elements_in(const Page& page) {
  const auto& shape = page.type.shape;
  return checked_product({shape[kPlane], shape[kDepth], shape[kRow], shape[kColumn], shape[kSample]});
}

// Gives `series` `count` pages from `first` on. False if the metadata that calls for them must be left over from
// another file, as when a program saves one slice of a stack with the stack's description.
bool take_pages(const std::shared_ptr<const Contents>& contents, size_t first, int64_t count, Series& series) {
  const Page& model = contents->pages[first];
  for (size_t i = first; i < contents->pages.size() && std::ssize(series.pages) < count; ++i) {
    if (contents->pages[i].type != model.type) break;
    series.pages.push_back({contents, &contents->pages[i]});
  }
  if (std::ssize(series.pages) == count) return true;
  const int64_t page_bytes = checked_product({elements_in(model)}, model.type.bits / 8);
  series.one_directory = contents->pages.size() == 1 && model.raw_offset >= 0 &&
                         (contents->file->size() - model.raw_offset) / 2 >= page_bytes;
  return series.one_directory;
}

std::optional<Series> shaped_series(const std::shared_ptr<const Contents>& contents, size_t first,
                                    std::string_view description) {
  const std::optional<std::string_view> lengths = shape_in(description);
  if (!lengths) return std::nullopt;
  Series series;
  for (const std::string_view length : words(*lengths, " ,L")) {
    add_axis(series.shape, parse_number<int64_t>(length).value_or(0), contents->file->name());
  }
  // The page's axes are the last ones, though either side may have further axes of length 1.
  const Page& page = contents->pages[first];
  int axis = series.shape.rank() - 1;
  for (int own = kPageRank - 1; own >= 0; --own) {
    if (page.type.shape.at(own) == 1) continue;
    while (axis >= 0 && series.shape[axis] == 1) --axis;
    if (axis < 0 || series.shape[axis] != page.type.shape.at(own)) return std::nullopt;
    if (own == kPlane || own == kSample) series.channel_axis = axis;
    series.axis_of.at(own) = axis--;
  }
  const int64_t elements = checked_product(series.shape);
  if (elements <= 0 || !take_pages(contents, first, elements / elements_in(page), series)) return std::nullopt;
  constexpr std::string_view kAxesKey = R"("axes": ")";
  if (const size_t key = description.find(kAxesKey); key != std::string_view::npos) {
    const std::string_view letters = split(description.substr(key + kAxesKey.size(), kMaxRank + 1), '"')[0];
    const size_t channel = letters.find('C');
    if (std::ssize(letters) == series.shape.rank() && channel != std::string_view::npos)
      series.channel_axis = static_cast<int>(channel);
  }
  if (contents->geographic_steps[0] > 0 && series.axis_of[kRow] >= 0 && series.axis_of[kColumn] >= 0) {
    series.spacing.assign(series.shape.rank(), 0);
    series.spacing[series.axis_of[kColumn]] = contents->geographic_steps[0];
    series.spacing[series.axis_of[kRow]] = contents->geographic_steps[1];
  }
  return series;
}

std::map<std::string_view, std::string_view> imagej_fields(std::string_view description) {
  std::map<std::string_view, std::string_view> fields;
  // ImageJ's own keys come first, and take far less.
  for (const std::string_view line : words(description.substr(0, 16 * kKiB), "\n")) {
    const size_t equals = line.find('=');
    if (equals != std::string_view::npos) fields[line.substr(0, equals)] = line.substr(equals + 1);
  }
  return fields;
}

std::optional<Series> imagej_series(const std::shared_ptr<const Contents>& contents) {
  if (!contents->description.starts_with("ImageJ=") && !contents->description.starts_with("SCIFIO="))
    return std::nullopt;
  std::map<std::string_view, std::string_view> fields = imagej_fields(contents->description);
  const auto count = [&](const char* key) {
    return std::clamp<int64_t>(parse_number<int64_t>(fields[key]).value_or(1), 1, kMaxPages);
  };
  const bool calibrated = fields.contains("unit") || fields.contains("spacing");
  const auto step = [&](const char* key) {
    return spacing_from(parse_number<double>(fields[key]).value_or(calibrated ? 1 : 0));
  };
  const std::string& name = contents->file->name();
  const auto& page_shape = contents->pages[0].type.shape;
  const int64_t images = fields.contains("images") ? count("images") : std::ssize(contents->pages);
  // The channels may be a page's own samples.
  const bool own_channels = count("channels") == int64_t{page_shape[kPlane]} * page_shape[kSample] &&
                            count("channels") * count("slices") * count("frames") != std::ssize(contents->pages) &&
                            count("slices") * count("frames") == std::ssize(contents->pages);
  std::string order = lowercase(trim(fields["order"]));
  if (!std::ranges::is_permutation(order, std::string_view("czt"))) order = "czt";

  Series series{"ImageJ TIFF"};
  for (auto letter = order.rbegin(); letter != order.rend(); ++letter) {
    if (*letter == 't')
      series.add_outer_axis(count("frames"), fields.contains("finterval") ? step("finterval") : 0, false, name);
    if (*letter == 'z') series.add_outer_axis(count("slices"), step("spacing"), false, name);
    if (*letter == 'c' && !own_channels) series.add_outer_axis(count("channels"), 0, true, name);
  }
  if (series.shape.rank() == 0 && !own_channels) series.add_outer_axis(images, step("spacing"), false, name);
  if (!take_pages(contents, 0, series.shape.product(), series)) return std::nullopt;
  if (series.pages.size() < contents->pages.size() &&
      contents->pages[series.pages.size()].type == contents->pages[0].type) {
    return std::nullopt;  // the description leaves pages out
  }
  const auto [columns, rows] = contents->pixels_per_unit;
  series.add_page_axes({calibrated && columns > 0 ? 1 / columns : 0, calibrated && rows > 0 ? 1 / rows : 0}, name);
  return series;
}

std::optional<Series> stk_series(const std::shared_ptr<const Contents>& contents) {
  if (contents->stk_planes < 2) return std::nullopt;
  const std::string& name = contents->file->name();
  Series series{"MetaMorph TIFF"};
  series.add_outer_axis(contents->stk_planes, 0, false, name);
  if (!take_pages(contents, 0, contents->stk_planes, series)) {
    fail(ErrorCode::kData,
         "{}: a MetaMorph stack that is truncated or compressed; convert it to OME-TIFF with bfconvert", name);
  }
  series.add_page_axes({}, name);
  return series;
}

}  // namespace

Contents read_contents(const Probe& probe, const std::shared_ptr<const File>& file, Descriptions descriptions) {
  const bool describes = descriptions == Descriptions::kRead;
  HeaderMemory library_memory(probe.storage.budget, file->name());
  TiffFile tiff(file, 0, describes ? &library_memory : nullptr);
  if (std::ssize(tiff.text_tag(kDescriptionTag)) > kMaxDescriptionBytes) {
    fail(ErrorCode::kData, "{}: its description exceeds the limit of {}; write it again with less metadata",
         file->name(), bytes_text(kMaxDescriptionBytes));
  }
  // Its 32-bit offsets wrap around, and would give the wrong planes.
  if (tiff.has_tag(kLsmTag) && file->size() > UINT32_MAX) {
    fail(ErrorCode::kData, "{}: Zeiss LSM over 4 GiB is not supported; convert it to OME-TIFF with bfconvert",
         file->name());
  }
  Contents contents{file, tiff.swapped()};
  probe.memory.add(Probe::kBytesForAFile + (describes ? std::ssize(tiff.text_tag(kDescriptionTag)) : 0));
  if (describes) contents.description = tiff.text_tag(kDescriptionTag);
  contents.stk_planes = tiff.count_of_rationals(kStkPlanesTag);
  contents.pixels_per_unit = tiff.pixels_per_unit();
  contents.nodata = parse_number<long double>(tiff.text_tag(kGdalNodataTag));
  if (const auto scale = tiff.doubles_tag(kModelPixelScaleTag); scale.size() >= 2) {
    contents.geographic_steps = {spacing_from(scale[0]), spacing_from(scale[1])};
  } else if (const auto matrix = tiff.doubles_tag(kModelTransformationTag); matrix.size() == 16) {
    contents.geographic_steps = {spacing_from(std::hypot(matrix[0], matrix[4])),
                                 spacing_from(std::hypot(matrix[1], matrix[5]))};
  }
  do {
    if (std::ssize(contents.pages) == kMaxPages) {
      fail(ErrorCode::kData, "{}: has more than {} pages; split it, or convert it to Zarr", file->name(), kMaxPages);
    }
    const std::string_view description = describes ? tiff.text_tag(kDescriptionTag).substr(0, kKiB) : "";
    if (shape_in(description)) {
      probe.memory.add(kBytesForASeries + std::ssize(description));
      contents.shapes.emplace_back(contents.pages.size(), description);
    }
    const Page next = tiff.page();
    const bool may_start_series = !contents.pages.empty() && contents.pages.back().type != next.type;
    probe.memory.add(kBytesForAPage + (may_start_series ? kBytesForASeries : 0));
    Page& page = contents.pages.emplace_back(next);
    page.raw_offset = tiff.raw_offset(page);
  } while (tiff.next_directory());
  contents.directory_bytes = tiff.directory_bytes();
  return contents;
}

void Series::add_outer_axis(int64_t length, double step, bool is_channel, const std::string& name) {
  if (length == 1) return;
  if (is_channel) channel_axis = shape.rank();
  add_axis(shape, length, name);
  spacing.push_back(step);
}

void Series::add_page_axes(const std::array<double, 2>& steps, const std::string& name) {
  for (int own = 0; own < kPageRank; ++own) {
    const int64_t length = pages[0].page->type.shape.at(own);
    if (length == 1 && own != kRow && own != kColumn) continue;
    if ((own == kPlane || own == kSample) && !channel_axis) channel_axis = shape.rank();
    axis_of.at(own) = shape.rank();
    add_axis(shape, length, name);
    spacing.push_back(own == kRow || own == kColumn ? spacing_from(steps[own == kRow ? 1 : 0]) : 0);
  }
  if (std::ranges::count(spacing, 0.0) == shape.rank()) spacing.clear();
}

std::vector<Series> plain_series(const std::shared_ptr<const Contents>& contents, size_t first_page) {
  std::vector<Series> all;
  std::map<std::tuple<std::array<uint32_t, kPageRank>, uint16_t, uint16_t>, size_t> by_type;
  for (const Page& page : std::span(contents->pages).subspan(first_page)) {
    const auto [entry, is_new] =
        by_type.try_emplace({page.type.shape, page.type.bits, page.type.sample_format}, all.size());
    if (is_new) all.emplace_back();
    all[entry->second].pages.push_back({contents, &page});
  }
  const auto& full = contents->pages[0].type.shape;
  for (Series& series : all) {
    // An overview covers the same ground in fewer pixels.
    const auto& own = series.pages[0].page->type.shape;
    series.add_outer_axis(std::ssize(series.pages), 0, false, contents->file->name());
    series.add_page_axes({contents->geographic_steps[0] * full[kColumn] / own[kColumn],
                          contents->geographic_steps[1] * full[kRow] / own[kRow]},
                         contents->file->name());
  }
  return all;
}

std::vector<Series> series_in(const Probe& probe, const std::shared_ptr<const Contents>& contents) {
  std::vector<Series> all = ome_series(probe, contents);
  if (!all.empty()) return all;
  size_t next_page = 0;
  std::optional<Series> stack = imagej_series(contents);
  if (!stack) stack = stk_series(contents);
  if (stack) {
    next_page = stack->pages.size();
    all.push_back(std::move(*stack));
  }
  for (const auto& [first, description] : contents->shapes) {
    std::optional<Series> series = first == next_page ? shaped_series(contents, first, description) : std::nullopt;
    if (!series) continue;
    next_page += series->pages.size();
    all.push_back(std::move(*series));
  }
  for (Series& series : plain_series(contents, next_page)) all.push_back(std::move(series));
  return all;
}

}  // namespace patchfeed::tif
