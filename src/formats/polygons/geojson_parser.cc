#include "formats/polygons/geojson_parser.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/number.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kPieceBytes = 64 * kKiB;
constexpr int64_t kMaxTokenBytes = kMiB;
constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxNameBytes = 256;
constexpr double kMaxCoordinate = 1e12;
constexpr int32_t kMaxPlane = 65535;
constexpr std::string_view kUnclassified = "unclassified";

// The text, a piece at a time. QuPath and Python write NaN and Infinity, which JSON lacks, so those become a number
// that is too large for a coordinate.
class Text {
 public:
  class Iterator {
   public:
    // NOLINTBEGIN(readability-identifier-naming)
    using iterator_category = std::input_iterator_tag;
    using value_type = char;
    using difference_type = std::ptrdiff_t;
    using pointer = const char*;
    using reference = const char&;
    // NOLINTEND(readability-identifier-naming)

    explicit Iterator(Text* text = nullptr) : text_(text) {}
    const char& operator*() const { return text_->piece_[text_->next_]; }
    Iterator& operator++() {
      ++text_->next_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return is_end() == other.is_end(); }

   private:
    [[nodiscard]] bool is_end() const {
      return text_ == nullptr || (text_->next_ == text_->piece_.size() && !text_->refill());
    }

    Text* text_;
  };

  Text(const std::shared_ptr<const File>& file, Packing packing, HeaderMemory& memory)
      : name_(file->name()), memory_(memory), stream_(make_unpacker(packing, {file, 0, file->size()})) {
    memory.add(std::min(8 * file->size(), 8 * kPieceBytes) + (packing == Packing::kNone ? 0 : 4 * kMiB));
  }

  // The parser keeps all that it has read since the last string or number.
  void note_token() { since_token_ = 0; }

 private:
  bool refill() {
    next_ = 0;
    for (piece_.clear(); piece_.empty();) {
      if (since_token_ > kMaxTokenBytes) {
        fail(ErrorCode::kData, "{}: has a string or a gap of more than {}, which is the limit; export it without that",
             name_, bytes_text(kMaxTokenBytes));
      }
      if (since_token_ > longest_token_) memory_.add(6 * (since_token_ - std::exchange(longest_token_, since_token_)));
      raw_.resize(kPieceBytes);
      raw_.resize(stream_->read(std::as_writable_bytes(std::span(raw_))));
      if (raw_.empty()) return false;
      since_token_ += std::ssize(raw_);
      for (const char letter : raw_) add(letter);
    }
    return true;
  }

  void add(char letter) {
    if (in_word_ && std::string_view("aNnfity").find(letter) != std::string_view::npos) return;
    in_word_ = !in_string_ && (letter == 'N' || letter == 'I');
    if (in_word_) {
      piece_ += "1e99";
      return;
    }
    piece_ += letter;
    if (!is_escaped_ && letter == '"') in_string_ = !in_string_;
    is_escaped_ = in_string_ && !is_escaped_ && letter == '\\';
  }

  std::string name_;
  HeaderMemory& memory_;
  std::unique_ptr<Unpacker> stream_;
  std::string raw_;
  std::string piece_;
  size_t next_ = 0;
  int64_t since_token_ = 0;
  int64_t longest_token_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
  bool in_word_ = false;
};

// Members may come in any order, so shapes are added as they come, and are dropped or given their class when the object
// around them ends. Until finish(), a shape's value is the number of its class, or 0 for none.
class Parser final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Parser(Budget& budget, const std::shared_ptr<const File>& file, Packing packing, std::string property)
      : name_(file->name()),
        property_(std::move(property)),
        builder_(budget, name_),
        text_(file, packing, builder_.memory()) {}

  void run(DerivedBytes::Room room) {
    nlohmann::json::sax_parse(Text::Iterator(&text_), Text::Iterator(), this);
    finish(room);
  }

  bool null() override { return top().role != Role::kCoordinates || fail_coordinates(); }
  bool boolean(bool value) override { return scalar(value ? "true" : "false"); }
  bool number_integer(int64_t value) override { return number(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) override { return number(value); }
  bool string(std::string& value) override { return scalar(value); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return open(false); }
  bool start_array(size_t /*size*/) override { return open(true); }

  bool key(std::string& name) override {
    text_.note_token();
    Scope& scope = top();
    scope.key = name.substr(0, kMaxNameBytes);
    if (scope.role != Role::kProperties) return true;
    facts_.is_from_qupath |= name == "objectType" || name == "object_type" || name == "isLocked";
    has_property_ |= name == property_;
    if (properties_.size() < 32) properties_.insert(printable(scope.key));
    return true;
  }

  bool end_object() override {
    const Scope scope = close();
    if (scope.role != Role::kObject) return true;
    if (scope.has_coordinates) end_geometry(scope);
    if (scope.has_geometry && !scope.class_name.empty() && builder_.mark().shapes > scope.mark.shapes) {
      const uint32_t number = class_number(scope.class_name);
      builder_.change_since(scope.mark, [&](Ink& ink) { ink.value = number; });
    }
    return true;
  }

  bool end_array() override {
    const Scope scope = close();
    if (scope.role != Role::kCoordinates) return true;
    // A position is 1 deep, a ring 2 and a polygon 3.
    if (scope.numbers == 1 || (scope.numbers > 0 && scope.depth > 1)) fail_coordinates();
    if (scope.depth == 1) builder_.add_point(position_);
    if (scope.depth == 2) builder_.end_ring();
    if (scope.depth == 3) builder_.end_shape({.value = 0});
    if (scope.depth == 0) return true;
    const int depth = scope.depth + (top().role == Role::kCoordinates ? 1 : 0);
    if (top().depth != 0 && top().depth != depth) fail_coordinates();
    top().depth = depth;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const nlohmann::json::exception& /*error*/) override {
    fail(ErrorCode::kData, "{}: is not valid JSON near byte {}, or is cut off; export it again", name_, position);
  }

 private:
  enum class Role { kOther, kList, kObject, kCoordinates, kPlane, kProperties, kClass, kClassNames, kCrs };

  struct Scope {
    Role role = Role::kOther;
    std::string key;  // of the member that is being read
    OutlineBuilder::Mark mark;
    int depth = 0;    // of coordinates
    int numbers = 0;  // in a position
    // Of a feature or a geometry.
    std::string type;
    std::string class_name;
    size_t class_rank = 0;
    int32_t plane = 0;
    bool has_coordinates = false;
    bool has_geometry = false;
  };

  Scope& top() { return scopes_.back(); }

  Scope& object() {
    return *std::find_if(scopes_.rbegin(), scopes_.rend(),
                         [](const Scope& scope) { return scope.role == Role::kObject; });
  }

  // Higher for a property that is more surely the class; 0 for one that is not.
  [[nodiscard]] size_t rank_of(std::string_view property) const {
    if (!property_.empty()) return property == property_ ? 1 : 0;
    return property == "classification" ? 3 : property == "class" ? 2 : property == "label" ? 1 : 0;
  }

  Role member_role(Scope& object, bool is_array) {
    const std::string& key = object.key;
    if (is_array && key == "coordinates") {
      object.has_coordinates = true;
      return Role::kCoordinates;
    }
    if (is_array) return key == "features" || key == "geometries" ? Role::kList : Role::kOther;
    object.has_geometry |= key == "geometry";
    if (key == "geometry") return Role::kObject;
    return key == "properties" ? Role::kProperties
           : key == "plane"    ? Role::kPlane
           : key == "crs"      ? Role::kCrs
                               : Role::kOther;
  }

  Role role_within(Scope& outer, bool is_array) {
    switch (outer.role) {
      case Role::kList:
        return is_array ? Role::kList : Role::kObject;
      case Role::kObject:
        return member_role(outer, is_array);
      case Role::kCoordinates:
        if (!is_array) fail_coordinates();
        return Role::kCoordinates;
      case Role::kProperties:
        return !is_array && rank_of(outer.key) > 0 ? Role::kClass : Role::kOther;
      case Role::kClass:
        return is_array && outer.key == "names" ? Role::kClassNames : Role::kOther;
      default:
        return outer.role == Role::kCrs ? Role::kCrs : Role::kOther;
    }
  }

  bool open(bool is_array) {
    if (scopes_.size() > kMaxDepth) {
      fail(ErrorCode::kData, "{}: is nested more than {} deep, which is the limit; export it again", name_, kMaxDepth);
    }
    scopes_.push_back({.role = role_within(top(), is_array), .mark = builder_.mark()});
    return true;
  }

  Scope close() {
    Scope scope = std::move(top());
    scopes_.pop_back();
    return scope;
  }

  bool number(double value) {
    Scope& scope = top();
    if (scope.role == Role::kCoordinates) {
      text_.note_token();
      if (scope.numbers < 2 && !(std::abs(value) <= kMaxCoordinate)) fail_coordinates();
      if (scope.numbers < 2) (scope.numbers == 0 ? position_.x : position_.y) = value;
      scope.numbers = std::min(scope.numbers + 1, 2);
      scope.depth = std::max(scope.depth, 1);
      return true;
    }
    if (scope.role == Role::kPlane && (scope.key == "z" || scope.key == "t") && value != 0) {
      if (!(value > 0 && value <= kMaxPlane) || (!plane_axis_.empty() && plane_axis_ != scope.key)) {
        fail(ErrorCode::kData, "{}: has shapes on planes beyond {}, or on planes of both z and t; export one stack",
             name_, kMaxPlane);
      }
      plane_axis_ = scope.key;
      object().plane = static_cast<int32_t>(value);
    }
    return scalar(scope.role == Role::kProperties ? fmt::format("{}", value) : "");
  }

  bool scalar(std::string_view value) {
    text_.note_token();
    Scope& scope = top();
    value = value.substr(0, kMaxNameBytes);
    if (scope.role == Role::kCoordinates) fail_coordinates();
    if (scope.role == Role::kObject && scope.key == "type") scope.type = value;
    if (scope.role == Role::kCrs && scope.key == "name") facts_.crs = printable(value);
    if (scope.role == Role::kProperties) set_class(rank_of(scope.key), value, false);
    // QuPath gives a class as an object with its name, or with those of its ancestors too.
    if (scope.role == Role::kClass && scope.key == "name") set_class(rank_of(scopes_.end()[-2].key), value, false);
    if (scope.role == Role::kClassNames) set_class(rank_of(scopes_.end()[-3].key), value, scope.numbers++ > 0);
    return true;
  }

  void set_class(size_t rank, std::string_view name, bool extends) {
    Scope& feature = object();
    if (rank == 0 || rank < feature.class_rank || name.empty()) return;
    feature.class_rank = rank;
    feature.class_name = extends ? fmt::format("{}: {}", feature.class_name, name).substr(0, kMaxNameBytes) : name;
  }

  void end_geometry(const Scope& geometry) {
    // Points and lines have no area.
    if (geometry.type != "Polygon" && geometry.type != "MultiPolygon") {
      has_points_or_lines_ = true;
      return builder_.drop_since(geometry.mark);
    }
    if (geometry.depth != 0 && geometry.depth != (geometry.type == "Polygon" ? 3 : 4)) fail_coordinates();
    builder_.change_since(geometry.mark, [&](Ink& ink) { ink.plane = geometry.plane; });
    facts_.highest_plane = std::max(facts_.highest_plane, geometry.plane);
  }

  uint32_t class_number(const std::string& name) {
    const auto [place, is_new] = classes_.try_emplace(printable(name), static_cast<uint32_t>(classes_.size() + 1));
    if (is_new) builder_.memory().add(3 * (128 + std::ssize(place->first)));
    return place->second;
  }

  [[noreturn]] bool fail_coordinates() const {
    fail(ErrorCode::kData,
         "{}: has coordinates that are not finite numbers, nested as their type says; export it again", name_);
  }

  // The ink of each class, by its number.
  std::vector<Ink> choose_inks() {
    const auto value_of = [](const std::string& name) { return parse_number<uint32_t>(name); };
    facts_.are_numbers = !classes_.empty() &&
                         std::ranges::all_of(classes_, [&](const auto& c) { return value_of(c.first).has_value(); });
    if (!facts_.are_numbers && std::ssize(classes_) > kMaxClasses) {
      fail(ErrorCode::kData,
           "{}: has more than {} classes, which is the limit; name another property, as in {}:/PROPERTY", name_,
           kMaxClasses, name_);
    }
    std::vector<Ink> inks(classes_.size() + 1);
    int32_t layer = 0;
    for (const auto& [name, number] : classes_) {
      inks[number] =
          facts_.are_numbers ? Ink{0, 0, value_of(name).value_or(0)} : Ink{layer, 0, static_cast<uint32_t>(layer + 1)};
      facts_.highest_value = std::max(facts_.highest_value, inks[number].value);
      if (std::ssize(classes_) <= kMaxClasses) facts_.classes.push_back(name);
      ++layer;
    }
    return inks;
  }

  void finish(DerivedBytes::Room room) {
    const bool has_shapes = builder_.mark().shapes > 0;
    if (!has_shapes && has_points_or_lines_) {
      fail(ErrorCode::kData, "{}: has only points or lines, which have no area; buffer them into polygons", name_);
    }
    if (has_shapes && !property_.empty() && !has_property_) {
      fail(ErrorCode::kData, "{}: no feature has the property {}; name one that they have ({})", name_, property_,
           list_text({properties_.begin(), properties_.end()}));
    }
    builder_.change_since({}, [&](Ink& ink) {
      if (ink.value == 0) ink.value = class_number(std::string(kUnclassified));
    });
    const std::vector<Ink> inks = choose_inks();
    builder_.change_since({}, [&](Ink& ink) { ink = {inks[ink.value].layer, ink.plane, inks[ink.value].value}; });
    facts_.classes.push_back(facts_.crs);
    const std::array numbers{facts_.are_numbers ? 1.0 : 0.0, facts_.is_from_qupath ? 1.0 : 0.0,
                             static_cast<double>(facts_.highest_value), static_cast<double>(facts_.highest_plane)};
    builder_.finish(facts_.classes, numbers, room);
  }

  const std::string name_;
  const std::string property_;
  OutlineBuilder builder_;
  Text text_;
  std::vector<Scope> scopes_{{.role = Role::kList}};
  PlanePoint position_;
  GeoJsonFacts facts_;
  std::map<std::string, uint32_t> classes_;
  std::set<std::string> properties_;  // some, for a message
  std::string plane_axis_;
  bool has_property_ = false;
  bool has_points_or_lines_ = false;
};

}  // namespace

GeoJsonFacts GeoJsonFacts::of(const Outlines& outlines) {
  const std::span<const double> numbers = outlines.numbers();
  GeoJsonFacts facts{"",
                     outlines.names(),
                     numbers[0] != 0,
                     numbers[1] != 0,
                     static_cast<uint32_t>(numbers[2]),
                     static_cast<int32_t>(numbers[3])};
  facts.crs = std::move(facts.classes.back());
  facts.classes.pop_back();
  return facts;
}

void parse_geojson(Budget& budget, const std::shared_ptr<const File>& file, Packing packing,
                   const std::string& property, DerivedBytes::Room room) {
  Parser(budget, file, packing, property).run(room);
}

}  // namespace patchfeed
