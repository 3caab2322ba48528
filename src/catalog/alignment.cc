#include "catalog/alignment.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "catalog/axes.h"
#include "catalog/grid_math.h"
#include "catalog/site.h"

namespace patchfeed {
namespace {

using Severity = Problem::Severity;

// In voxels. A spacing that is written with three decimals drifts by almost a quarter over 512 of them.
constexpr double kRounding = 0.25;
// Up to half a voxel, each voxel's nearest partner is still its own.
constexpr double kHarmless = 0.51;

// The map with the same axes and directions, as nearly as may be, whose steps are whole voxels.
VoxelMap rounded(VoxelMap map) {
  for (VoxelMap::Vector& row : map.matrix) {
    auto* const largest = std::ranges::max_element(row, {}, [](double step) { return std::abs(step); });
    for (double& step : row) step = &step == largest ? std::copysign(1.0, step) : 0;
  }
  for (double& offset : map.offset) offset = std::nearbyint(offset);
  return map;
}

// The nearest map that fills `own` from `shape` voxel for voxel, with axes reversed or swapped.
std::optional<VoxelMap> as_one_box(const VoxelMap& map, const Coords& shape, const Coords& own) {
  VoxelMap exact = rounded(map);
  for (int axis = 0; axis < own.rank(); ++axis) {
    const auto from =
        static_cast<int>(std::ranges::find_if(exact.matrix[axis], std::identity()) - exact.matrix[axis].begin());
    if (from >= own.rank() || shape[from] != own[axis]) return std::nullopt;
    exact.offset[axis] = exact.matrix[axis][from] < 0 ? static_cast<double>(own[axis] - 1) : 0;
  }
  return inverse_of(exact) ? std::optional(exact) : std::nullopt;
}

// How one array lies on another.
class Pair {
 public:
  Pair(const Placed& placed, const Placed& model, const CatalogSpec& spec, const std::string& subject)
      : placed_(placed),
        model_(model),
        spec_(spec),
        subject_(subject),
        own_(placed.array->own_shape()),
        shape_(model.array->own_shape()) {
    if (!placed.is_stand_in) judge();
  }

  [[nodiscard]] const VoxelMap& map() const { return map_; }
  [[nodiscard]] const std::optional<Problem>& problem() const { return problem_; }
  [[nodiscard]] bool fails() const { return problem_ && problem_->is_error(); }

 private:
  static const ArrayInfo& info(const Placed& one) { return one.array->volume().info(); }
  static const std::string& name(const Placed& one) { return one.array->volume().name(); }
  static bool has_spacing(const Placed& one) {
    return std::ranges::any_of(one.array->own_spacing(), [](double length) { return length > 0; });
  }

  [[nodiscard]] bool states_offset() const { return !placed_.source->offset.empty() || !model_.source->offset.empty(); }
  [[nodiscard]] bool trusts_headers() const {
    return placed_.source->aligned == false || model_.source->aligned == false || states_offset();
  }
  // The source to which a remedy adds its key.
  [[nodiscard]] const std::string& key() const {
    return (model_.source->is_label && !placed_.source->is_label ? model_ : placed_).source->name;
  }

  void judge() {
    if (own_.rank() != shape_.rank()) {
      const Placed& longer = own_.rank() > shape_.rank() ? placed_ : model_;
      return report_shape(fmt::format(", or mark a channel axis in sources.{}.axes", longer.source->name));
    }
    pair_by_names();
    if (placed_.source->is_aligned() || model_.source->is_aligned()) return require_equal_shapes("");
    const std::vector<VoxelMap> maps = maps_by_headers();
    if (!placed_.source->offset.empty() && !has_spacing(model_)) {
      return report(Severity::kError, "geometry",
                    fmt::format("has an offset, but the reference {} has no spacing; state it in sources.{}.spacing",
                                name(model_), model_.source->name));
    }
    if (maps.empty()) {
      return require_equal_shapes(fmt::format(", or place them with the spacing and offset of sources.{}", key()));
    }
    const std::string& crs = info(placed_).crs;
    if (!crs.empty() && !info(model_).crs.empty() && crs != info(model_).crs && !states_offset()) {
      return report(Severity::kError, "alignment",
                    fmt::format("its CRS, {:.60}, differs from {} ({:.60}); reproject one of them", crs, name(model_),
                                info(model_).crs));
    }
    if (!may_share_a_frame()) return;
    if (fills_the_same_box(maps) || (lacks_position() && place_without_position(maps.front()))) return;
    if (!trusts_headers() && has_placeholder()) {
      require_equal_shapes(fmt::format(
          ", or, since one header looks like a placeholder, trust both with sources.{}.aligned: false", key()));
      if (!fails()) report_displacement(Severity::kWarning, maps.front());
      return;
    }
    if (!trusts_headers() && has_equal_shapes()) return report_displacement(Severity::kError, maps.front());
    place(likeliest(maps));
  }

  // Scanners put every patient near the origin, so another's label would overlap. Two images of one patient may well be
  // from two sessions, so they get only a warning.
  bool may_share_a_frame() {
    const uint64_t own = info(placed_).frame_of_reference;
    const uint64_t theirs = info(model_).frame_of_reference;
    if (own == 0 || theirs == 0 || own == theirs || trusts_headers()) return true;
    const bool is_label = placed_.source->is_label || model_.source->is_label;
    report(is_label ? Severity::kError : Severity::kWarning, "alignment",
           fmt::format("its DICOM frame of reference differs from that of {}, so it is of another scan or patient; fix "
                       "the pair, or if only anonymising changed it, set sources.{}.aligned: false",
                       name(model_), key()));
    return !is_label;
  }

  // Voxels go together along axes of the same name, and else in order.
  void pair_by_names() {
    if (!names_its_axes(*placed_.array, *placed_.source) || !names_its_axes(*model_.array, *model_.source)) return;
    const std::string own = axis_letters(*placed_.array, *placed_.source);
    const std::string letters = axis_letters(*model_.array, *model_.source);
    if (!std::ranges::is_permutation(own, letters)) return;
    for (int axis = 0; axis < own_.rank(); ++axis) {
      map_.matrix[axis] = {};
      map_.matrix[axis][letters.find(own[axis])] = 1;
    }
  }

  [[nodiscard]] bool has_equal_shapes() const { return as_one_box(map_, shape_, own_).has_value(); }

  // By each pair of forms that may count, the main ones first. Empty if the two are not in one world.
  [[nodiscard]] std::vector<VoxelMap> maps_by_headers() const {
    std::vector<VoxelMap> maps;
    const auto add = [&](const std::optional<Site>& from, const std::optional<Site>& to) {
      const std::optional<VoxelMap> map = from && to ? between_sites(*from, *to, own_.rank()) : std::nullopt;
      if (map) maps.push_back(*map);
    };
    const auto form = [](const Placed& one, bool other) {
      return site_in_header(*one.array, other ? info(one).other_affine : info(one).affine);
    };
    if (states_offset()) {
      if (!has_spacing(model_) || (placed_.source->offset.empty() && !form(placed_, false))) return maps;
      const Site from = site_of(*model_.array, *model_.source, spec_);
      add(from, site_of(*placed_.array, *placed_.source, spec_, from));
      return maps;
    }
    if (info(placed_).frame != info(model_).frame && !trusts_headers()) return maps;
    add(form(model_, false), form(placed_, false));
    add(form(model_, true), form(placed_, false));
    add(form(model_, false), form(placed_, true));
    // Two images whose second forms agree may have been registered in their first.
    if (placed_.source->is_label || model_.source->is_label) add(form(model_, true), form(placed_, true));
    return maps;
  }

  bool fills_the_same_box(const std::vector<VoxelMap>& maps) {
    for (const double limit : {kRounding, kHarmless}) {
      if (limit == kHarmless && trusts_headers()) break;
      for (const VoxelMap& map : maps) {
        const std::optional<VoxelMap> exact = as_one_box(map, shape_, own_);
        if (!exact || distance_between(map, *exact, shape_) > limit) continue;
        map_ = *exact;
        if (limit == kHarmless) report_displacement(Severity::kWarning, map);
        return true;
      }
    }
    return false;
  }

  // A microscope's file may give the size of its pixels, and not where they lie.
  [[nodiscard]] bool lacks_position() const {
    const auto lacks = [](const Placed& one) { return info(one).is_placeholder && info(one).frame == Frame::kPlain; };
    return !states_offset() && (lacks(placed_) || lacks(model_));
  }

  // False if the other rules are to decide.
  bool place_without_position(const VoxelMap& by_headers) {
    VoxelMap by_corners = by_headers;
    for (int axis = 0; axis < own_.rank(); ++axis) {
      by_corners.offset[axis] = (std::reduce(by_headers.matrix[axis].begin(), by_headers.matrix[axis].end()) - 1) / 2;
    }
    const Span edges = span_of(by_corners, Box::whole(shape_), 0.5);
    bool is_as_large = true;
    for (int axis = 0; axis < own_.rank(); ++axis) {
      const double voxel = std::max(1.0, 2 * by_corners.offset[axis] + 1);
      is_as_large &= std::abs(edges.high[axis] + 0.5 - static_cast<double>(own_[axis])) < 0.98 * voxel;
    }
    const bool has_one_position = info(placed_).is_placeholder != info(model_).is_placeholder;
    if (has_equal_shapes()) return is_as_large && info(placed_).is_placeholder && !trusts_headers();
    if (!is_as_large && !has_one_position && !trusts_headers()) return false;
    place(is_as_large || !has_one_position ? by_corners : by_headers);
    return true;
  }

  // An image may really lie at the origin, and a label with its voxels and a place of its own suggests so.
  [[nodiscard]] bool has_placeholder() const {
    if (info(placed_).is_cropped && !has_equal_shapes()) return false;  // its writer placed it on the image
    if (info(placed_).is_placeholder == info(model_).is_placeholder) return info(placed_).is_placeholder;
    const Placed& plain = info(placed_).is_placeholder ? placed_ : model_;
    const Placed& real = info(placed_).is_placeholder ? model_ : placed_;
    if (plain.source->is_label || !real.source->is_label || real.is_shared || plain.is_shared || !has_equal_shapes())
      return true;
    const auto volume = [](const Placed& one) {
      return site_in_header(*one.array, info(one).affine).value_or(Site()).voxel_volume().first;
    };
    return std::abs(volume(plain) / volume(real) - 1) >= 0.01;
  }

  // A crop lies on whole voxels of the form that its tool went by, and within the array.
  [[nodiscard]] const VoxelMap& likeliest(const std::vector<VoxelMap>& maps) const {
    return *std::ranges::max_element(maps, {}, [&](const VoxelMap& map) {
      const VoxelMap whole = rounded(map);
      const std::optional<VoxelMap> back = inverse_of(whole);
      if (!back || distance_between(map, whole, shape_) > kRounding) return 0;
      return Box::whole(shape_).contains(box_under(*back, Box::whole(own_))) ? 2 : 1;
    });
  }

  void place(const VoxelMap& map) {
    const unsigned beside_space = axes_beside_space(*placed_.array, *placed_.source);
    for (int axis = 0; axis < own_.rank(); ++axis) {
      const auto from = static_cast<int>(std::ranges::find(map.matrix[axis], 1.0) - map.matrix[axis].begin());
      const bool is_counted = (beside_space >> static_cast<unsigned>(axis) & 1U) != 0 && from < own_.rank();
      if (is_counted && own_[axis] != shape_[from]) return report_shape("");
    }
    const auto meets = [](const VoxelMap& one, const Coords& from, const Coords& to) {
      return !intersect(box_under(one, Box::whole(from)), Box::whole(to)).empty();
    };
    const std::optional<VoxelMap> back = inverse_of(map);
    if (back && meets(map, shape_, own_) && meets(*back, own_, shape_)) {
      map_ = map;
      return;
    }
    report(Severity::kError, "alignment",
           fmt::format("does not overlap {}, by their headers; register or replace it, {}or exclude subject {}",
                       name(model_),
                       has_equal_shapes() ? fmt::format("pair the voxels with sources.{}.aligned: true, ", key()) : "",
                       subject_));
  }

  void require_equal_shapes(const std::string& remedy) {
    if (!has_equal_shapes()) report_shape(remedy);
  }

  void report_shape(const std::string& remedy) {
    report(Severity::kError, "shape",
           fmt::format("shape {} differs from {} ({}); fix the pair or exclude subject {}{}", shape_text(own_),
                       name(model_), shape_text(shape_), subject_,
                       remedy + (spec_.every_axis_is_spatial ? ", or give one source companion: true" : "")));
  }

  void report_displacement(Severity severity, const VoxelMap& by_headers) {
    const auto letters = [](const Placed& one) { return orientation_of(info(one).affine.value_or(Affine())); };
    const bool is_turned = info(model_).frame == Frame::kPatient && letters(placed_) != letters(model_);
    const std::string cause =
        is_turned ? fmt::format("orientation {} differs from {} ({})", letters(placed_), name(model_), letters(model_))
                  : fmt::format("origin, spacing or direction differs from {}", name(model_));
    const bool has_two_forms = info(placed_).other_affine || info(model_).other_affine;
    report(severity, "alignment",
           fmt::format(
               "{0}{1}, which displaces it by up to {2:.1f} voxels{3}; set sources.{4}.aligned: true to pair the "
               "voxels, or aligned: false to trust the headers",
               cause, has_two_forms ? " in both qform and sform" : "", distance_between(by_headers, map_, shape_),
               severity == Severity::kError ? " though the shapes are equal" : ", and the voxels are paired", key()));
  }

  void report(Severity severity, std::string_view kind, const std::string& text) {
    problem_ = {severity, kind, name(placed_), subject_, name(placed_) + ": " + text};
  }

  const Placed& placed_;
  const Placed& model_;
  const CatalogSpec& spec_;
  const std::string& subject_;
  Coords own_;
  Coords shape_;
  VoxelMap map_;
  std::optional<Problem> problem_;
};

// Where several agree with each other and none with the reference, one report names that.
std::optional<Problem> fault_of_reference(std::span<const Placed> arrays, size_t reference, const CatalogSpec& spec,
                                          const std::string& subject) {
  const Placed& model = arrays[reference == 0 ? 1 : 0];
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (i != reference && Pair(arrays[i], model, spec, subject).fails()) return std::nullopt;
  }
  const Pair turned(arrays[reference], model, spec, subject);
  return turned.fails() ? turned.problem() : std::nullopt;
}

}  // namespace

std::vector<VoxelMap> place_arrays(std::span<const Placed> arrays, size_t reference, const CatalogSpec& spec,
                                   const std::string& subject, ProblemSink sink) {
  std::vector<VoxelMap> maps(arrays.size());
  std::vector<Problem> problems;
  size_t faults = 0;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (&arrays[i].array->volume() == &arrays[reference].array->volume()) continue;
    const Pair pair(arrays[i], arrays[reference], spec, subject);
    maps[i] = pair.map();
    if (pair.problem()) problems.push_back(*pair.problem());
    if (pair.fails()) ++faults;
  }
  if (faults > 1 && faults + 1 == arrays.size()) {
    if (const std::optional<Problem> one = fault_of_reference(arrays, reference, spec, subject)) problems = {*one};
  }
  for (const Problem& problem : problems) sink(problem);
  return faults == 0 ? maps : std::vector<VoxelMap>();
}

bool have_one_shape(std::span<const Placed> arrays, const std::string& subject, ProblemSink sink) {
  const auto shape_of = [](const Placed& placed) { return placed.array->spatial_shape(); };
  const auto company = [&](const Placed& placed) { return std::ranges::count(arrays, shape_of(placed), shape_of); };
  if (arrays.empty() || company(arrays.front()) == std::ssize(arrays)) return true;
  const Placed& model = *std::ranges::max_element(arrays, {}, company);
  for (const Placed& placed : arrays) {
    if (shape_of(placed) == shape_of(model)) continue;
    const std::string& name = placed.array->volume().name();
    sink({Severity::kError, "shape", name, subject,
          fmt::format("{}: shape {} differs from {} ({}); fix the pair or exclude subject {}", name,
                      shape_text(shape_of(placed)), model.array->volume().name(), shape_text(shape_of(model)),
                      subject)});
  }
  return false;
}

}  // namespace patchfeed
