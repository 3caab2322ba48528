#include "formats/tiff/series.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/imagej.h"

namespace patchfeed::tif {
namespace {

constexpr std::string_view kPageLetters = "czyxc";

int64_t elements_in(const Page& page) {
  const auto& shape = page.type.shape;
  return checked_product({shape[kPlane], shape[kDepth], shape[kRow], shape[kColumn], shape[kSample]});
}

// tifffile records "axes": "ZYX" where it was given them.
void take_recorded_letters(std::string_view description, Series& series) {
  constexpr std::string_view kAxesKey = R"("axes": ")";
  const size_t key = description.find(kAxesKey);
  if (key == std::string_view::npos) return;
  std::string letters = lowercase(split(description.substr(key + kAxesKey.size(), kMaxRank + 1), '"')[0]);
  if (std::ssize(letters) != series.shape.rank()) return;
  for (size_t axis = 0; axis < letters.size(); ++axis) {
    const bool is_known = std::string_view("xyztcs").find(letters[axis]) != std::string_view::npos;
    if (!is_known || letters.find(letters[axis]) < axis) letters[axis] = ' ';
  }
  for (size_t axis = 0; axis < letters.size(); ++axis) {
    const bool is_unnamed = letters[axis] == ' ' || letters[axis] == 's';
    if (is_unnamed && letters.find(series.letters[axis]) == std::string::npos) letters[axis] = series.letters[axis];
  }
  series.letters = letters;
}

std::optional<Series> shaped_series(const std::shared_ptr<const Contents>& contents, size_t first,
                                    std::string_view description) {
  Series series;
  for (const std::string_view length : words(recorded_shape(description).value_or(""), " ,L")) {
    add_axis(series.shape, parse_number<int64_t>(length).value_or(0), contents->file->name());
  }
  series.letters.assign(series.shape.rank(), ' ');
  series.spacing.assign(series.shape.rank(), 0);
  // The page's axes are the last ones, though either side may have further axes of length 1.
  const Page& page = contents->pages[first];
  int axis = series.shape.rank() - 1;
  for (int own = kPageRank - 1; own >= 0; --own) {
    if (page.type.shape.at(own) == 1) continue;
    while (axis >= 0 && series.shape[axis] == 1) --axis;
    if (axis < 0 || series.shape[axis] != page.type.shape.at(own)) return std::nullopt;
    series.letters[axis] = kPageLetters[own];
    series.axis_of.at(own) = axis--;
  }
  const int64_t elements = checked_product(series.shape);
  if (elements <= 0 || !series.take_pages(contents, first, elements / elements_in(page))) return std::nullopt;
  take_recorded_letters(description, series);
  return series;
}

std::optional<Series> stk_series(const std::shared_ptr<const Contents>& contents) {
  if (contents->stk_planes < 2) return std::nullopt;
  const std::string& name = contents->file->name();
  Series series{"MetaMorph TIFF"};
  series.add_outer_axis(' ', contents->stk_planes, 0, name);
  if (!series.take_pages(contents, 0, contents->stk_planes)) {
    fail(ErrorCode::kData,
         "{}: a MetaMorph stack that is truncated or compressed; convert it to OME-TIFF with bfconvert", name);
  }
  series.add_page_axes({}, name);
  return series;
}

}  // namespace

std::optional<std::string_view> recorded_shape(std::string_view description) {
  const size_t key = description.starts_with('{') ? description.find("\"shape\":") : std::string_view::npos;
  if (key == std::string_view::npos && !description.starts_with("shape=")) return std::nullopt;
  const size_t start = description.find_first_of("[(", key == std::string_view::npos ? 0 : key);
  const size_t end = description.find_first_of("])", start);
  if (end == std::string_view::npos) return std::nullopt;
  return description.substr(start + 1, end - start - 1);
}

std::optional<int> Series::channel_axis() const {
  const size_t axis = letters.find('c');
  return axis == std::string::npos ? std::nullopt : std::optional(static_cast<int>(axis));
}

void Series::add_outer_axis(char letter, int64_t length, double step, const std::string& name) {
  if (length == 1) return;
  add_axis(shape, length, name);
  letters += letter;
  spacing.push_back(step);
}

void Series::add_page_axes(const std::array<double, 2>& steps, const std::string& name) {
  for (int own = 0; own < kPageRank; ++own) {
    const int64_t length = page().type.shape.at(own);
    if (length == 1 && own != kRow && own != kColumn) continue;
    const bool is_taken = letters.find(kPageLetters[own]) != std::string::npos;
    letters += !is_taken ? kPageLetters[own] : own == kDepth ? ' ' : 's';
    axis_of.at(own) = shape.rank();
    add_axis(shape, length, name);
    spacing.push_back(own == kRow || own == kColumn ? spacing_from(steps[own == kRow ? 1 : 0]) : 0);
  }
}

bool Series::take_pages(const std::shared_ptr<const Contents>& contents, size_t first, int64_t count) {
  const Page& model = contents->pages[first];
  for (size_t i = first; i < contents->pages.size() && std::ssize(pages) < count; ++i) {
    if (contents->pages[i].type != model.type) break;
    pages.push_back({contents, &contents->pages[i]});
  }
  if (std::ssize(pages) == count) return true;
  const int64_t page_bytes = checked_product({elements_in(model)}, model.type.bits / 8);
  one_directory = contents->pages.size() == 1 && model.raw_offset >= 0 &&
                  (contents->file->size() - model.raw_offset) / 2 >= page_bytes;
  return one_directory;
}

std::vector<Series> plain_series(const std::shared_ptr<const Contents>& contents, size_t first_page) {
  std::vector<Series> all;
  std::map<std::tuple<std::array<uint32_t, kPageRank>, uint16_t, uint16_t, bool>, size_t> by_type;
  for (const Page& page : std::span(contents->pages).subspan(first_page)) {
    const auto [entry, is_new] =
        by_type.try_emplace({page.type.shape, page.type.bits, page.type.sample_format, page.is_mask}, all.size());
    if (is_new) all.emplace_back();
    all[entry->second].pages.push_back({contents, &page});
  }
  for (Series& series : all) {
    series.add_outer_axis(' ', std::ssize(series.pages), 0, contents->file->name());
    series.add_page_axes({}, contents->file->name());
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

std::optional<Series> appended_series(const std::vector<Series>& all) {
  const Series& first = all[0];
  const Contents& contents = first.contents();
  const auto is_like_first = [&](const Page& page) { return page.type == first.page().type && !page.is_mask; };
  const auto is_named = [](const auto& shape) { return shape.second.find("\"name\":") != std::string::npos; };
  if (all.size() < 2 || first.format != "TIFF" || !std::ranges::all_of(contents.pages, is_like_first) ||
      std::ranges::any_of(contents.shapes, is_named)) {
    return std::nullopt;
  }
  // Planes, or slabs of planes with nothing to say what their first axis is.
  const auto is_plane = [](const Series& series) { return series.pages.size() == 1; };
  const auto is_slab = [&](const Series& series) {
    return is_plane(series) || (series.letters[0] == ' ' && series.shape[0] == std::ssize(series.pages));
  };
  const bool are_equal = std::ranges::all_of(all, [&](const Series& series) { return series.shape == first.shape; });
  if (is_plane(first) && std::ranges::all_of(all, is_slab)) return plain_series(first.pages[0].contents)[0];
  // Two volumes are as likely an image and its label.
  if (!are_equal || all.size() < 3 || first.shape.rank() == kMaxRank) return std::nullopt;
  Series stack = first;
  stack.shape = {std::ssize(all)};
  for (const int64_t length : first.shape) stack.shape.push_back(length);
  stack.letters.insert(0, 1, ' ');
  stack.spacing.insert(stack.spacing.begin(), 0);
  for (int& axis : stack.axis_of) axis += axis < 0 ? 0 : 1;
  for (const Series& series : std::span(all).subspan(1)) {
    stack.pages.insert(stack.pages.end(), series.pages.begin(), series.pages.end());
  }
  return stack;
}

}  // namespace patchfeed::tif
