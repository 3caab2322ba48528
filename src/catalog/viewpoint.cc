#include "catalog/viewpoint.h"

#include <cmath>
#include <numbers>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "catalog/axes.h"

namespace patchfeed {
namespace {

// Units differ by a thousand. No job has a use for voxels that are so many times finer on every axis, or coarser.
constexpr double kFinest = 100;
constexpr double kCoarsest = 300;
// Nor for one voxel in place of a whole array, from this ratio on.
constexpr double kCoarsestToOne = 30;

bool is_opposite(char a, char b) {
  return std::string_view("RLR APA SIS").find(std::string{a, b}) != std::string_view::npos;
}

// Longitude and latitude, which have no unit of length.
bool is_in_degrees(const ArrayInfo& info) {
  return info.frame == Frame::kMap && info.unit == 0 && info.affine && std::abs((*info.affine)[0][3]) <= 360 &&
         std::abs((*info.affine)[1][3]) <= 91;
}

// A series, since libm's last bits differ between machines.
double cosine_of_degrees(double degrees) {
  const double angle = degrees * std::numbers::pi / 180;
  double sum = 1;
  for (int term = 8; term > 0; --term) sum = 1 - sum * angle * angle / (2 * term * (2 * term - 1));
  return sum;
}

class Viewer {
 public:
  Viewer(const Subject& subject, const CatalogSpec& spec)
      : spec_(spec),
        source_(spec.sources[reference_source(spec.sources)]),
        array_(reference_of(spec, subject)),
        info_(array_.volume().info()),
        shape_(array_.own_shape()),
        letters_(axis_letters(array_, source_)),
        lengths_(voxel_lengths(array_, source_, spec)),
        beside_space_(axes_beside_space(array_, source_)) {
    std::iota(oriented_.source_axis.begin(), oriented_.source_axis.end(), 0);
    if (!spec.orientation.empty()) orient();
  }

  [[nodiscard]] const std::string& letters() const { return letters_; }

  Viewpoint settle(Subject& subject) const {
    const VoxelMap::Vector wanted = wanted_lengths();
    require_plausible(wanted);
    Viewpoint seen;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const int from = spec_.transpose.empty() ? axis : spec_.transpose[axis];
      const int own = seen.source_axis[axis] = oriented_.source_axis[from];
      seen.reversed[axis] = oriented_.reversed[from];
      seen.shape.push_back(resampled_length(own, wanted[own]));
      subject.voxel[axis] = wanted[own] > 0 ? wanted[own] : lengths_[own];
      if (is_beside_space(own)) subject.time_axes |= 1U << static_cast<unsigned>(axis);
    }
    if (spec_.cut.anchor != Anchor::kExtent || spec_.cut.crops()) add_cut(seen, wanted, subject);
    if (checked_product(seen.shape) < 0) {
      fail(ErrorCode::kData, "{}: resampled to {}, it has too many voxels; give spacing in the file's units", name(),
           shape_text(seen.shape));
    }
    subject.shape = seen.shape;
    place(seen, subject);
    return seen;
  }

 private:
  [[nodiscard]] const std::string& name() const { return array_.volume().name(); }
  [[nodiscard]] bool is_beside_space(int own) const { return (beside_space_ >> static_cast<unsigned>(own) & 1U) != 0; }

  void add_cut(Viewpoint& seen, const VoxelMap::Vector& wanted, const Subject& subject) const {
    if (Box::whole(shape_).empty()) return;
    std::vector<UncutAxis> axes;
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const int own = seen.source_axis[axis];
      axes.push_back({shape_[own], lengths_[own], wanted[own], seen.reversed[axis]});
    }
    std::tie(seen.cut, seen.shape) = cut_for(spec_.cut, axes, subject.numbers, name());
  }

  void orient() {
    const std::optional<Site> site = site_in_header(array_, info_.affine);
    std::vector<int> placed;  // fastest first
    for (int axis = shape_.rank() - 1; site && axis >= 0; --axis) {
      if (site->column[axis] >= 0) placed.push_back(axis);
    }
    if (placed.size() < 3) {
      fail(ErrorCode::kData, "{}: {}; remove orientation from the spec", name(),
           site || shape_.rank() < 3 ? "has under three spatial axes" : "its header gives no usable orientation");
    }
    const std::string own = orientation_of(site->affine);
    for (int to = 0; to < 3; ++to) {
      letters_[placed[to]] = static_cast<char>('x' + to);
      for (const int from : placed) {
        const char points = own[site->column[from]];
        if (points != spec_.orientation[to] && !is_opposite(points, spec_.orientation[to])) continue;
        oriented_.source_axis[placed[to]] = from;
        oriented_.reversed[placed[to]] = points != spec_.orientation[to];
      }
    }
  }

  // On the array's axes in its own order; 0 keeps one as it is.
  [[nodiscard]] VoxelMap::Vector wanted_lengths() const {
    VoxelMap::Vector wanted{};
    for (size_t i = 0; i < spec_.spacing.size(); ++i) {
      if (spec_.spacing[i] == 0) continue;
      const size_t axis = spec_.spacing_axes.empty() ? i : letters_.find(spec_.spacing_axes[i]);
      if (axis == std::string::npos) {
        fail(ErrorCode::kData, "{}: has the axes {}, and so no {}; name only those in spacing", name(), letters_,
             spec_.spacing_axes[i]);
      }
      const int own = spec_.cut.anchor == Anchor::kFirstStored ? static_cast<int>(axis) : oriented_.source_axis[axis];
      if (lengths_[own] == 0) {
        fail(ErrorCode::kData, "{}: its header gives no spacing on axis {}; state it in sources.{}.spacing", name(),
             own, source_.name);
      }
      wanted[own] = spec_.spacing[i];
    }
    return wanted;
  }

  void require_plausible(const VoxelMap::Vector& wanted) const {
    int example = -1;
    bool too_fine = true;
    bool too_coarse = true;
    for (int own = 0; own < shape_.rank(); ++own) {
      if (wanted[own] == 0 || is_beside_space(own) || shape_[own] <= 1) continue;
      example = own;
      const double ratio = wanted[own] / lengths_[own];
      const double coarsest_level = info_.levels.empty() ? 1 : info_.levels.back().scale[array_.spatial_axes()[own]];
      const bool leaves_one = ratio >= kCoarsestToOne && static_cast<double>(shape_[own]) < 1.5 * ratio;
      too_fine &= ratio * kFinest <= 1;
      too_coarse &= leaves_one || ratio >= std::max(kCoarsest, 2 * coarsest_level);
    }
    if (example < 0) return;
    if (is_in_degrees(info_) && source_.spacing.empty() && (spec_.unit > 0 || too_coarse)) {
      fail(ErrorCode::kData,
           "{}: its pixels are {:g} degrees, which is no unit of length; give spacing in degrees and no unit, or "
           "reproject the file",
           name(), lengths_[example]);
    }
    if (!too_fine && !too_coarse) return;
    const std::string unit = unit_name(spec_.unit > 0 ? spec_.unit : info_.unit);
    fail(ErrorCode::kData,
         "{0}: its voxels are {1:g}{2} long, so the spacing {3:g}{2} is in another unit; {4}, or correct the header "
         "with "
         "sources.{5}.spacing",
         name(), lengths_[example], unit.empty() ? "" : " " + unit, wanted[example],
         info_.unit > 0 ? "state the spacing's with unit: nm, um, mm or m" : "give it in the file's", source_.name);
  }

  [[nodiscard]] int64_t resampled_length(int own, double wanted) const {
    if (wanted == 0 || shape_[own] == 0) return shape_[own];
    const double length = std::nearbyint(static_cast<double>(shape_[own]) * lengths_[own] / wanted);
    if (!(length < 0x1p40)) {
      fail(ErrorCode::kData, "{}: spacing {} in place of {} gives too many voxels; give spacing in the file's units",
           name(), wanted, lengths_[own]);
    }
    return std::max<int64_t>(1, static_cast<int64_t>(length));
  }

  void place(const Viewpoint& seen, Subject& subject) const {
    const Site site = site_of(array_, source_, spec_);
    subject.unit = site.unit;
    if (!source_.offset.empty()) subject.stated_affine = std::make_shared<const Affine>(site.affine);
    const int rank = shape_.rank();
    std::vector<int> rows;  // of the world, those along which the array extends
    for (int own = 0; own < rank; ++own) {
      if (site.column[own] >= 0) rows.push_back(site.world_axis(site.column[own]));
    }
    std::ranges::sort(rows);
    VoxelMap from_own;
    for (int row = 0; row < rank; ++row) from_own.matrix[row] = {};
    for (int own = 0, next_row = static_cast<int>(rows.size()); own < rank; ++own) {
      if (site.column[own] < 0) from_own.matrix[next_row++][own] = 1;
      for (size_t row = 0; row < rows.size() && site.column[own] >= 0; ++row) {
        from_own.matrix[row][own] = site.affine[rows[row]][site.column[own]];
        from_own.offset[row] = site.affine[rows[row]][3];
      }
    }
    subject.to_world = from_own.after(onto_reference(seen, shape_));
    if (is_in_degrees(info_) && source_.spacing.empty()) narrow_longitudes(seen, site, subject);
  }

  // By the latitude of the array's middle.
  void narrow_longitudes(const Viewpoint& seen, const Site& site, Subject& subject) const {
    VoxelMap::Vector middle{};
    for (int axis = 0; axis < shape_.rank(); ++axis) middle[axis] = static_cast<double>(seen.shape[axis] - 1) / 2;
    const double cosine = std::max(0.01, cosine_of_degrees(std::clamp(subject.to_world(middle)[1], -90.0, 90.0)));
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      const int column = site.column[seen.source_axis[axis]];
      if (column >= 0 && site.world_axis(column) == 0) subject.voxel[axis] *= cosine;
    }
  }

  const CatalogSpec& spec_;
  const SourceSpec& source_;
  const SourceArray& array_;
  const ArrayInfo& info_;
  Coords shape_;
  std::string letters_;
  VoxelMap::Vector lengths_;
  unsigned beside_space_;
  Viewpoint oriented_;
};

}  // namespace

Viewpoint settle_viewpoint(Subject& subject, const CatalogSpec& spec) { return Viewer(subject, spec).settle(subject); }

std::string oriented_letters(const Subject& subject, const CatalogSpec& spec) {
  return Viewer(subject, spec).letters();
}

}  // namespace patchfeed
