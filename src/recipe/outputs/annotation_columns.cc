#include "recipe/outputs/annotation_columns.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/text_fields.h"
#include "sampling/points.h"

namespace patchfeed {
namespace {

using Form = AnnotationColumns::Form;
using Words = std::initializer_list<std::string_view>;

// What a heading says: x_min and "Min X (px)" both are the word "min" on the axis x.
struct Heading {
  char axis = ' ';
  std::string word;
};

Heading heading_of(const std::string& name) {
  const std::string plain = plain_name(name);
  std::vector<std::string_view> parts = split(plain, '_');
  const Words units{"px", "pixel", "pixels", "vox", "voxel", "voxels"};
  if (parts.size() > 1 && (unit_of_heading(plain) > 0 || std::ranges::count(units, parts.back()) > 0)) parts.pop_back();
  if (parts.size() > 1 && (parts[0] == "bbox" || parts[0] == "box") && parts[1][0] > '9') parts.erase(parts.begin());
  std::string word;
  for (const std::string_view part : parts) word += part;

  static const std::map<std::string, Heading> kWhole{
      {"width", {'x', "size"}}, {"w", {'x', "size"}}, {"height", {'y', "size"}}, {"h", {'y', "size"}},
      {"depth", {'z', "size"}}, {"d", {'z', "size"}}, {"col", {'x', ""}},        {"column", {'x', ""}},
      {"row", {'y', ""}},       {"slice", {'z', ""}}};
  if (const auto whole = kWhole.find(word); whole != kWhole.end()) return whole->second;
  const auto is_axis = [](char letter) { return std::string_view("xyzt").find(letter) != std::string_view::npos; };
  if (word.empty()) return {};
  if (is_axis(word.front())) return {word.front(), word.substr(1)};
  if (is_axis(word.back())) return {word.back(), word.substr(0, word.size() - 1)};
  return {' ', word};
}

// Its arguments are borrowed.
class ColumnFinder {
 public:
  ColumnFinder(const CsvReader& table, const AnnotationSpec& spec, size_t rank)
      : table_(table), spec_(spec), rank_(rank) {
    for (const std::string& name : table.header()) headings_.push_back(heading_of(name));
    headings_[table.id_column()] = {' ', "id"};
  }

  [[nodiscard]] AnnotationColumns stated() const {
    const bool has_low = !spec_.low.empty();
    AnnotationColumns columns{.first = has_low ? listed(spec_.low, "low") : listed(spec_.coordinates, "coordinates"),
                              .letters = std::string(rank_, ' ')};
    if (!spec_.high.empty()) {
      columns.form = Form::kCorners;
      columns.second = listed(spec_.high, "high");
    } else if (!spec_.size.empty()) {
      columns.form = has_low ? Form::kCornerAndSize : Form::kMiddleAndSize;
      columns.second = listed(spec_.size.size() == 1 ? std::vector(rank_, spec_.size[0]) : spec_.size, "size");
      columns.is_radius = spec_.size.size() == 1 && headings_[columns.second[0]].word == "radius";
    }
    // The world's axes have names, so headings that say them are believed in whichever order they are listed.
    const std::string letters = letters_of(columns.first);
    const auto is_unique = [&](char letter) { return letter != ' ' && std::ranges::count(letters, letter) == 1; };
    if (spec_.is_in_world() && std::ranges::all_of(letters, is_unique)) {
      columns.letters = letters;
    }
    return columns;
  }

  [[nodiscard]] AnnotationColumns landmarks() const {
    std::vector<size_t> place = on_axes({""});
    if (place.empty()) place = on_axes(kMiddles);
    if (place.empty()) place = numbered("axis", 0);
    if (place.empty()) place = numbered("centroid", 0);
    if (place.empty()) fail_unknown("name them in coordinates");
    return {.first = place, .letters = letters_of(place)};
  }

  [[nodiscard]] AnnotationColumns boxes() const {
    const std::vector<size_t> low = on_axes({"min", "low", "start", "begin"});
    std::vector<size_t> size = on_axes({"size", "length", "extent", "diameter"});
    std::vector<size_t> round = alone({"diameter", "radius"});
    const std::vector<size_t> bare = on_axes({""});
    std::vector<size_t> middle = on_axes(kMiddles);
    if (middle.empty() && size.empty()) middle = bare;
    for (const AnnotationColumns& columns :
         std::initializer_list<AnnotationColumns>{{Form::kCorners, low, on_axes({"max", "high", "end", "stop"})},
                                                  {Form::kCorners, on_axes({"0"}), on_axes({"1"})},
                                                  {Form::kCorners, on_axes({"1"}), on_axes({"2"})},
                                                  {Form::kCorners, numbered("bbox", 0), numbered("bbox", rank_)},
                                                  {Form::kCornerAndSize, low, size},
                                                  {Form::kMiddleAndSize, middle, size}}) {
      if (columns.first.empty() || columns.second.empty()) continue;
      const std::string letters = letters_of(columns.first);
      if (letters == letters_of(columns.second)) return {columns.form, columns.first, columns.second, letters};
    }
    if (!middle.empty() && !round.empty()) {
      return {Form::kMiddleAndSize, middle, round, letters_of(middle), headings_[round[0]].word == "radius"};
    }
    if (bare.empty() || size.empty()) fail_unknown("name them in low and high, low and size, or coordinates and size");
    fail(ErrorCode::kData,
         "{0}: {1} may be a box's corner or its middle; beside size: [{2}], give {3} either low: [{1}] or coordinates: "
         "[{1}]",
         table_.where(), names_of(bare), names_of(size), spec_.key);
  }

  [[nodiscard]] std::optional<size_t> label() const {
    if (!spec_.label.empty()) return table_.column(spec_.label, spec_.key + ".label");
    for (const std::string_view name : {"label", "class", "label_id", "class_id", "category_id"}) {
      if (std::ranges::count(table_.header(), name, plain_name) == 0) continue;
      return table_.column(std::string(name), spec_.key + ".label");
    }
    if (spec_.classes.empty()) return std::nullopt;
    fail(ErrorCode::kData, "{}: has no column named label or class; name the one with the classes in {}.label",
         table_.where(), spec_.key);
  }

 private:
  static constexpr std::array<std::string_view, 9> kMiddles{"coord", "center",   "centre", "centroid", "c",
                                                            "pos",   "position", "world",  "voxel"};

  [[nodiscard]] std::vector<size_t> listed(const std::vector<std::string>& names, std::string_view key) const {
    const std::string whole_key = fmt::format("{}.{}", spec_.key, key);
    if (names.size() != rank_) fail(ErrorCode::kSpec, "{}: name a column for each of {} axes", whole_key, rank_);
    std::vector<size_t> columns;
    columns.reserve(rank_);
    for (const std::string& name : names) columns.push_back(table_.column(name, whole_key));
    return columns;
  }

  // The columns that have one of the words, slowest axis first; none unless there is exactly one for each axis.
  template <typename Range = Words>
  [[nodiscard]] std::vector<size_t> on_axes(const Range& words) const {
    for (const std::string_view word : words) {
      std::vector<size_t> columns;
      for (const char axis : std::string_view("tzyx")) {
        for (size_t column = 0; column < headings_.size(); ++column) {
          if (headings_[column].axis == axis && headings_[column].word == word) columns.push_back(column);
        }
      }
      std::string letters = letters_of(columns);
      if (columns.size() == rank_ && std::ranges::adjacent_find(letters) == letters.end()) return columns;
    }
    return {};
  }

  // As scikit-image and napari number their columns, slowest axis first.
  [[nodiscard]] std::vector<size_t> numbered(std::string_view word, size_t first) const {
    const auto find = [&](size_t number) -> size_t {
      return std::ranges::find(headings_, fmt::format("{}{}", word, number), &Heading::word) - headings_.begin();
    };
    std::vector<size_t> columns;
    for (size_t axis = 0; axis < rank_; ++axis) {
      columns.push_back(find(first + axis));
      if (columns.back() == headings_.size()) return {};
    }
    // More of them would be a table of another rank.
    return find((word == "bbox" ? 2 : 1) * rank_) == headings_.size() ? columns : std::vector<size_t>();
  }

  // The one column for all axes.
  [[nodiscard]] std::vector<size_t> alone(Words words) const {
    for (const std::string_view word : words) {
      const auto found =
          std::ranges::find_if(headings_, [&](const Heading& one) { return one.axis == ' ' && one.word == word; });
      if (found != headings_.end()) return std::vector<size_t>(rank_, found - headings_.begin());
    }
    return {};
  }

  [[nodiscard]] std::string letters_of(const std::vector<size_t>& columns) const {
    std::string letters;
    for (const size_t column : columns) letters += headings_[column].axis;
    return letters;
  }

  [[nodiscard]] std::string names_of(const std::vector<size_t>& columns) const {
    std::vector<std::string> names;
    names.reserve(columns.size());
    for (const size_t column : columns) names.push_back(table_.header()[column]);
    if (spec_.is_in_world()) std::ranges::reverse(names);
    return list_text(names);
  }

  [[noreturn]] void fail_unknown(std::string_view remedy) const {
    fail(ErrorCode::kData, "{}: its headings ({}) do not say which columns place {} on {} axes; {}, slowest axis first",
         table_.where(), list_text(table_.header()), spec_.key, rank_, remedy);
  }

  const CsvReader& table_;
  const AnnotationSpec& spec_;
  size_t rank_;
  std::vector<Heading> headings_;
};

}  // namespace

AnnotationColumns find_annotation_columns(const CsvReader& table, const AnnotationSpec& spec, bool are_boxes,
                                          size_t rank) {
  if (const Heading first = heading_of(table.header()[table.id_column()]); first.axis != ' ' && first.word.empty()) {
    fail(ErrorCode::kData, "{}: has no column for the subject; add one named id", table.where());
  }
  const ColumnFinder finder(table, spec, rank);
  const bool is_stated = !spec.coordinates.empty() || !spec.low.empty();
  AnnotationColumns columns = is_stated ? finder.stated() : are_boxes ? finder.boxes() : finder.landmarks();
  columns.label = finder.label();
  return columns;
}

}  // namespace patchfeed
