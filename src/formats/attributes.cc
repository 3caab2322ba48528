#include "formats/attributes.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/text.h"
#include "formats/place.h"

namespace patchfeed {
namespace {

using Numbers = std::vector<long double>;

constexpr std::array<std::string_view, 3> kFrames{"plain", "patient", "map"};

template <typename Item>
std::vector<Item> slowest_first(std::vector<Item> items, AxisOrder order) {
  if (order == AxisOrder::kFastestFirst) std::ranges::reverse(items);
  return items;
}

// VIGRA's JSON: {"axes": [{"key": "z", ...}, ...]}
std::vector<std::string> names_in_axistags(const std::string& text) {
  if (text.empty() || std::ssize(text) > 16 * kKiB) return {};
  const auto tags = nlohmann::json::parse(text, nullptr, false);
  const auto axes = tags.find("axes");
  if (axes == tags.end() || !axes->is_array()) return {};
  std::vector<std::string> names;
  for (const auto& axis : *axes) {
    const auto key = axis.find("key");
    names.push_back(key != axis.end() && key->is_string() && *key != "?" ? key->get<std::string>() : "");
  }
  return names;
}

// A list, or one word with a letter for each axis.
std::vector<std::string> names_in(const std::vector<std::string>& texts, int rank) {
  if (texts.size() != 1 || rank == 1) return texts;
  std::vector<std::string> letters;
  if (std::ssize(texts[0]) != rank || texts[0].find_first_not_of("tczyxTCZYX") != std::string::npos) return letters;
  for (const char letter : texts[0]) letters.emplace_back(1, letter);
  return letters;
}

// The axes that a list of `count` is about. A short one leaves out the channel, then time, then the slowest axes.
std::vector<int> axes_listed(const ArrayInfo& info, size_t count) {
  std::vector<int> axes(info.shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (axes.size() > count) std::erase(axes, info.channel_axis.value_or(-1));
  if (axes.size() > count && !info.axes.empty()) {
    std::erase_if(axes, [&](int axis) { return info.axes[axis].kind == AxisKind::kTime; });
  }
  if (axes.size() > count) axes.erase(axes.begin(), axes.end() - static_cast<ptrdiff_t>(count));
  return axes;
}

// All slowest first.
struct Lists {
  Numbers steps;
  Numbers origins;                 // or empty
  std::vector<std::string> units;  // one for all, one for each, or none
  bool is_corner = true;
};

std::vector<AxisPlace> places_of(const ArrayInfo& info, const Lists& lists) {
  const size_t count = lists.steps.size();
  std::vector<AxisPlace> places(info.shape.rank());
  const std::vector<int> axes = axes_listed(info, count);
  for (size_t i = 0; i < axes.size(); ++i) {
    // Fiji gives three sizes for a flat image too.
    const size_t item = count - axes.size() + i;
    AxisPlace& place = places[axes[i]];
    if (axes[i] == info.channel_axis) continue;
    place.step = static_cast<double>(lists.steps[item]);
    if (lists.origins.size() == count) place.origin = static_cast<double>(lists.origins[item]);
    if (lists.is_corner) place.origin += place.step / 2;
    if (lists.units.size() == 1) place.unit = unit_named(lists.units[0]);
    if (lists.units.size() == count) place.unit = unit_named(lists.units[item]);
  }
  return places;
}

// A lone number of such a name may mean anything.
bool is_voxel_size(const Numbers& steps, const ArrayInfo& info) {
  return steps.size() >= 2 && std::ssize(steps) <= info.shape.rank() &&
         std::ranges::all_of(steps, [](long double step) { return step > 0 && std::isfinite(step); });
}

// Its voxels' middles lie at whole multiples of the size, and a coarser array shares their first corner.
Lists fiji_lists(const Attributes& attributes, const Numbers& factors) {
  Lists lists{attributes.numbers("pixelResolution/dimensions"), {}, attributes.texts("pixelResolution/unit")};
  if (lists.steps.empty()) lists.steps = attributes.numbers("pixelResolution");
  for (size_t i = 0; i < lists.steps.size(); ++i) {
    lists.origins.push_back(-lists.steps[i] / 2);
    if (factors.size() == lists.steps.size()) lists.steps[i] *= factors[i];
  }
  std::ranges::reverse(lists.steps);
  std::ranges::reverse(lists.origins);
  return lists;
}

}  // namespace

std::optional<double> Attributes::number(const std::string& name) const {
  const Numbers all = numbers(name);
  return all.size() == 1 ? std::optional(static_cast<double>(all[0])) : std::nullopt;
}

std::string Attributes::text(const std::string& name) const {
  const std::vector<std::string> all = texts(name);
  return all.size() == 1 ? all[0] : "";
}

void read_axis_names(const Attributes& attributes, AxisOrder order, ArrayInfo& info) {
  if (info.axes.empty()) set_axes(info, names_in_axistags(attributes.text("axistags")));
  if (info.axes.empty()) set_axes(info, attributes.texts("transform/axes"));
  for (const char* name : {"axis_names", "axes"}) {
    if (info.axes.empty()) set_axes(info, slowest_first(names_in(attributes.texts(name), info.shape.rank()), order));
  }
}

void read_voxel_size(const Attributes& attributes, AxisOrder order, ArrayInfo& info, const Numbers& factors) {
  const Numbers offset = slowest_first(attributes.numbers("offset"), order);
  if (const Numbers steps = attributes.numbers("element_size_um"); !steps.empty()) {
    // Fiji writes a size where it knows none, so that alone is no place.
    const auto set = offset.size() == steps.size() ? set_place : set_spacing;
    return set(info, places_of(info, {steps, offset, {"um"}}));
  }
  std::vector<std::string> units = attributes.texts("units");
  if (units.empty()) units = attributes.texts("unit");
  // One word under `units` is usually that of the values.
  if (units.size() == 1 && attributes.text("unit").empty()) units.clear();
  units = slowest_first(units, order);
  Numbers resolution = attributes.numbers("resolution");
  for (size_t i = 0; factors.size() == resolution.size() && i < factors.size(); ++i) resolution[i] *= factors[i];
  for (const Lists& lists : {Lists{attributes.numbers("transform/scale"), attributes.numbers("transform/translate"),
                                   attributes.texts("transform/units"), false},
                             Lists{slowest_first(attributes.numbers("voxel_size"), order), offset, units},
                             Lists{slowest_first(resolution, order), offset, units}, fiji_lists(attributes, factors)}) {
    if (is_voxel_size(lists.steps, info)) return set_place(info, places_of(info, lists));
  }
}

bool read_own_attributes(const Attributes& attributes, ArrayInfo& info) {
  const std::optional<Frame> frame = frame_named(attributes.text("frame"));
  if (!frame) return false;
  info.frame = *frame;
  info.crs = attributes.text("crs");
  Lists lists{attributes.numbers("spacing"), {}, attributes.texts("unit")};
  if (lists.steps.empty()) lists = {attributes.numbers("element_size_um"), {}, {"um"}};
  info.spacing.clear();
  if (!lists.steps.empty()) set_spacing(info, places_of(info, lists));
  if (const double unit = unit_named(attributes.text("unit")); unit > 0 || lists.steps.empty()) info.unit = unit;
  info.affine.reset();
  if (const Numbers numbers = attributes.numbers("affine"); numbers.size() == 12) {
    Affine affine{};
    for (size_t i = 0; i < numbers.size(); ++i) affine.at(i / 4).at(i % 4) = static_cast<double>(numbers[i]);
    if (is_usable(affine)) info.affine = affine;
  }
  info.is_placeholder = info.affine && *frame == Frame::kPatient && looks_like_placeholder(*info.affine);
  if (const Numbers fill = attributes.numbers("_FillValue"); fill.size() == 1) info.nodata = fill[0];
  return true;
}

std::optional<Frame> frame_named(std::string_view name) {
  const auto* found = std::ranges::find(kFrames, name);
  return found == kFrames.end() ? std::nullopt : std::optional(static_cast<Frame>(found - kFrames.begin()));
}

std::string_view frame_name(Frame frame) { return kFrames.at(static_cast<size_t>(frame)); }

}  // namespace patchfeed
