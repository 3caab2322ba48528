#include <expat.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "formats/text_fields.h"
#include "formats/tiff/series.h"

namespace patchfeed::tif {
namespace {

using Attributes = std::map<std::string, std::string, std::less<>>;

// A TiffData element: a run of planes, in consecutive pages of one file.
struct Run {
  std::array<int64_t, 3> first{};  // Z, C, T
  std::optional<int64_t> page;
  std::optional<int64_t> count;
  std::string file_name;
  std::string uuid;
};

struct Image {
  Attributes pixels;
  std::vector<Run> runs;
  Attributes first_plane;
};

struct Document {
  bool is_ome = false;
  std::string uuid;
  std::vector<Image> images;
  bool in_uuid = false;
};

constexpr std::string_view kLetters = "ZCT";
constexpr int64_t kBytesForAPlane = 128;
constexpr double kMicrometre = 1e-6;

std::string_view text_of(const Attributes& attributes, std::string_view key) {
  const auto found = attributes.find(key);
  return found == attributes.end() ? std::string_view() : found->second;
}

void on_start(void* state, const char* tag, const char** pairs) {
  auto& document = *static_cast<Document*>(state);
  std::string_view name = tag;
  name.remove_prefix(name.find(':') + 1);
  if (name != "OME" && name != "Pixels" && name != "TiffData" && name != "UUID" && name != "Plane") return;
  Attributes attributes;
  for (; *pairs != nullptr; pairs += 2) attributes[pairs[0]] = pairs[1];
  const auto number = [&](const std::string& key) { return parse_number<int64_t>(text_of(attributes, key)); };
  if (name == "OME") {
    document.is_ome = true;
    document.uuid = text_of(attributes, "UUID");
  }
  if (name == "Pixels") document.images.push_back({attributes});
  if (document.images.empty()) return;
  std::vector<Run>& runs = document.images.back().runs;
  if (name == "TiffData") {
    runs.push_back({{number("FirstZ").value_or(0), number("FirstC").value_or(0), number("FirstT").value_or(0)},
                    number("IFD"),
                    number(attributes.contains("NumPlanes") ? "NumPlanes" : "PlaneCount")});
  }
  if (name == "Plane" && number("TheZ").value_or(0) == 0 && number("TheC").value_or(0) == 0 &&
      number("TheT").value_or(0) == 0) {
    document.images.back().first_plane = attributes;
  }
  if (name == "UUID" && !runs.empty()) {
    runs.back().file_name = text_of(attributes, "FileName");
    document.in_uuid = true;
  }
}

int64_t occurrences(std::string_view text, std::string_view word) {
  int64_t count = 0;
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) ++count;
  return count;
}

Document parse(const Probe& probe, const std::string& xml) {
  const std::string& name = probe.name.file;
  // Nothing may be thrown through the parser, so the elements that are kept are counted first. A name that is
  // followed by a space opens one with attributes.
  probe.memory.add(occurrences(xml, "TiffData") * 256 + occurrences(xml, "Pixels ") * 6 * kKiB);
  // The parser copies the text, and then the values of attributes.
  HeaderMemory parser_memory(probe.storage.budget, name);
  parser_memory.add(2 * std::ssize(xml));
  Document document;
  const std::unique_ptr<XML_ParserStruct, void (*)(XML_Parser)> parser(XML_ParserCreate(nullptr), XML_ParserFree);
  if (!parser) throw std::bad_alloc();
  XML_SetUserData(parser.get(), &document);
  XML_SetElementHandler(parser.get(), on_start,
                        [](void* state, const char*) { static_cast<Document*>(state)->in_uuid = false; });
  XML_SetCharacterDataHandler(parser.get(), [](void* state, const char* text, int length) {
    auto& target = *static_cast<Document*>(state);
    if (target.in_uuid && !target.images.back().runs.empty())
      target.images.back().runs.back().uuid.append(text, length);
  });
  if (XML_Parse(parser.get(), xml.data(), static_cast<int>(xml.size()), 1) != XML_STATUS_OK && document.is_ome) {
    fail(ErrorCode::kData, "{}: its OME-XML is malformed ({}); write the file again", name,
         XML_ErrorString(XML_GetErrorCode(parser.get())));
  }
  return document;
}

// In micrometres, the schema's default, so that the axes agree. A unit that is no length leaves the number as it is.
std::optional<double> length_of(const Attributes& attributes, const std::string& key) {
  const std::optional<double> number = parse_number<double>(text_of(attributes, key));
  if (!number || !std::isfinite(*number)) return std::nullopt;
  const double unit = unit_named(text_of(attributes, key + "Unit"));
  // Whole factors keep round numbers round.
  if (unit == 0) return number;
  return unit < kMicrometre ? *number / std::round(kMicrometre / unit) : *number * std::round(unit / kMicrometre);
}

double physical_size(const Attributes& pixels, char letter) {
  return spacing_from(length_of(pixels, fmt::format("PhysicalSize{}", letter)).value_or(0));
}

void take_place(const Image& image, Series& series) {
  const std::string_view unit = text_of(image.pixels, "PhysicalSizeXUnit");
  const bool has_size =
      std::ranges::any_of(std::string_view("XYZ"), [&](char axis) { return physical_size(image.pixels, axis) > 0; });
  if (has_size && (unit.empty() || unit_named(unit) > 0)) series.unit = kMicrometre;
  const std::optional<double> x = length_of(image.first_plane, "PositionX");
  const std::optional<double> y = length_of(image.first_plane, "PositionY");
  const std::optional<double> z = length_of(image.first_plane, "PositionZ");
  if (x || y || z) series.origin = {x.value_or(0), y.value_or(0), z.value_or(0)};
}

class SeriesBuilder {
 public:
  SeriesBuilder(const Probe& probe, std::shared_ptr<const Contents> own, std::string own_uuid)
      : probe_(probe), own_(std::move(own)), own_uuid_(std::move(own_uuid)) {}

  Series build(const Image& image) {
    const std::string_view order = text_of(image.pixels, "DimensionOrder");
    if (!order.starts_with("XY") || !std::ranges::is_permutation(order.substr(2), kLetters))
      fail_ome("has no valid DimensionOrder");
    const PageType type = page_at(contents_of(image.runs[0]), image.runs[0].page.value_or(0)).page->type;
    Coords sizes;  // Z, C, T
    for (const char letter : kLetters) sizes.push_back(size_of_axis(image, letter));
    // SizeC counts samples, of which a page may hold several.
    sizes[1] = std::max<int64_t>(1, sizes[1] / (int64_t{type.shape[kPlane]} * type.shape[kSample]));
    const int64_t count = checked_product(sizes);
    if (count < 0 || (planes_ += count) > kMaxPages) fail_ome(fmt::format("has more than {} planes", kMaxPages));

    Series series{"OME-TIFF"};
    Coords strides = sizes;
    int64_t stride = count;
    for (size_t place = order.size() - 1; place >= 2; --place) {
      const char letter = order[place];
      const auto axis = static_cast<int>(kLetters.find(letter));
      strides[axis] = stride /= sizes[axis];
      series.add_outer_axis("zct"[axis], sizes[axis], letter == 'Z' ? physical_size(image.pixels, 'Z') : 0,
                            probe_.name.file);
    }
    // Sorted by plane; filled as pages are found, so that sizes that lie allocate nothing.
    std::map<int64_t, PlacedPage> pages;
    for (const Run& run : image.runs) place_run(run, sizes, strides, pages);
    if (std::ssize(pages) != count) fail_ome(fmt::format("places only {} of its {} planes", pages.size(), count));
    for (const auto& [plane, placed] : pages) {
      if (placed.page->type != type) fail_ome("joins pages of different shapes or dtypes");
      series.pages.push_back(placed);
    }
    series.add_page_axes({physical_size(image.pixels, 'X'), physical_size(image.pixels, 'Y')}, probe_.name.file);
    take_place(image, series);
    return series;
  }

 private:
  [[noreturn]] void fail_ome(std::string_view cause) const {
    fail(ErrorCode::kData, "{}: its OME-XML {}; copy the whole dataset, or write it again", probe_.name.file, cause);
  }

  [[nodiscard]] int64_t size_of_axis(const Image& image, char letter) const {
    const int64_t size = parse_number<int64_t>(text_of(image.pixels, fmt::format("Size{}", letter))).value_or(0);
    if (size < 1) fail_ome(fmt::format("has no valid Size{}", letter));
    return size;
  }

  // The UUID tells this file from others even after it was renamed.
  std::shared_ptr<const Contents> contents_of(const Run& run) {
    if (run.file_name.empty() || (!own_uuid_.empty() && trim(run.uuid) == own_uuid_)) return own_;
    std::shared_ptr<const Contents>& known = others_[run.file_name];
    if (!known) {
      const auto file = probe_.open_beside(run.file_name);
      if (file == own_->file) return known = own_;
      // Each file repeats all of the description.
      known = read_contents(probe_, file, Descriptions::kSkipped);
    }
    return known;
  }

  [[nodiscard]] PlacedPage page_at(const std::shared_ptr<const Contents>& contents, int64_t index) const {
    if (index < 0 || index >= std::ssize(contents->pages)) {
      fail_ome(
          fmt::format("refers to page {} of {}, which has {}", index, contents->file->name(), contents->pages.size()));
    }
    return {contents, &contents->pages[index]};
  }

  void place_run(const Run& run, const Coords& sizes, const Coords& strides, std::map<int64_t, PlacedPage>& pages) {
    int64_t plane = 0;
    for (int axis = 0; axis < 3; ++axis) {
      if (run.first.at(axis) < 0 || run.first.at(axis) >= sizes[axis]) fail_ome("places a plane outside the image");
      plane += run.first.at(axis) * strides[axis];
    }
    const std::shared_ptr<const Contents> contents = contents_of(run);
    // A run with neither a page nor a count is the whole file.
    int64_t count = run.count.value_or(run.page ? 1 : 0);
    if (count == 0) count = std::ssize(contents->pages);
    count = std::min(count, sizes.product() - plane);
    for (int64_t i = 0; i < count; ++i) {
      if (++placed_ > 2 * kMaxPages) fail_ome("places its planes many times over");
      probe_.memory.add(kBytesForAPlane);
      pages[plane + i] = page_at(contents, run.page.value_or(0) + i);
    }
  }

  const Probe& probe_;
  std::shared_ptr<const Contents> own_;
  std::string own_uuid_;
  std::map<std::string, std::shared_ptr<const Contents>> others_;
  int64_t planes_ = 0;
  int64_t placed_ = 0;
};

}  // namespace

std::vector<Series> ome_series(const Probe& probe, const std::shared_ptr<const Contents>& contents) {
  if (!trim(contents->description).ends_with("OME>")) return {};
  const Document document = parse(probe, contents->description);
  SeriesBuilder builder(probe, contents, document.uuid);
  std::vector<Series> all;
  for (const Image& image : document.images) {
    if (!image.runs.empty()) all.push_back(builder.build(image));
  }
  return all;
}

}  // namespace patchfeed::tif
