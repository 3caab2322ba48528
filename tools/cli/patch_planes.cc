#include "patch_planes.h"

#include <cmath>

#include "kernels/converter.h"

namespace patchfeed::cli {
namespace {

constexpr Rgb kNotFinite{255, 0, 255};
constexpr size_t kMostLabels = 256;

Box plane_of(Box box, int axis, int64_t position) {
  box.start[axis] += position;
  box.size[axis] = 1;
  return box;
}

// Those across which the patch has a plane to show. A line shows as one.
std::vector<int> cut_axes(const Coords& size) {
  std::vector<int> axes;
  for (int axis = 0; axis < 3; ++axis) {
    if (size[(axis + 1) % 3] > 1 && size[(axis + 2) % 3] > 1) axes.push_back(axis);
  }
  if (axes.empty()) axes.push_back(size[0] == 1 ? 0 : 1);
  return axes;
}

Coords cut_positions(const Box& box, const std::vector<int>& axes, const Patch* label) {
  Coords middle{box.size[0] / 2, box.size[1] / 2, box.size[2] / 2};
  if (label == nullptr) return middle;
  std::array<std::vector<int64_t>, 3> labelled;
  for (int axis = 0; axis < 3; ++axis) labelled[axis].resize(box.size[axis]);
  for (int64_t z = 0; z < box.size[0]; ++z) {
    const std::vector<double> values = label->values(plane_of(box, 0, z));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] == 0) continue;
      ++labelled[0][z];
      ++labelled[1][i / box.size[2]];
      ++labelled[2][i % box.size[2]];
    }
  }
  for (const int axis : axes) {
    const auto most = std::ranges::max_element(labelled[axis]);
    if (labelled[axis][middle[axis]] == 0 && *most > 0) middle[axis] = most - labelled[axis].begin();
  }
  return middle;
}

// Black and white: nearly the range of what is shown, so that a few outliers do not grey out the rest.
std::pair<double, double> grey_range(const std::vector<std::vector<double>>& planes) {
  std::vector<double> finite;
  for (const std::vector<double>& plane : planes) {
    std::ranges::copy_if(plane, std::back_inserter(finite), [](double value) { return std::isfinite(value); });
  }
  if (finite.empty()) return {0, 1};
  std::ranges::sort(finite);
  const size_t tail = finite.size() / 200;
  if (finite[tail] < finite.rbegin()[static_cast<ptrdiff_t>(tail)])
    return {finite[tail], finite.rbegin()[static_cast<ptrdiff_t>(tail)]};
  return {finite.front(), finite.back()};
}

// Colours keep their balance, and their brightness too where it is plain which value is white.
std::pair<double, double> color_range(const std::vector<std::vector<double>>& planes, DType dtype) {
  const auto [low, high] = grey_range(planes);
  if (dtype == DType::kUInt8) return {0, 255};
  return low >= 0 && high <= 1 ? std::pair(0.0, 1.0) : std::pair(low, high);
}

Rgb pixel_of(const std::array<double, 3>& values, std::pair<double, double> range, double label, bool on_border) {
  const double tint = label == 0 ? 0 : on_border ? 0.9 : 0.25;
  Rgb color = color_of(label);
  for (size_t i = 0; i < color.size(); ++i) {
    if (!std::isfinite(values[i])) return kNotFinite;
    const double share =
        range.second > range.first ? (values[i] / 2 - range.first / 2) / (range.second / 2 - range.first / 2) : 0;
    color[i] = static_cast<uint8_t>(std::lround(std::lerp(255 * std::clamp(share, 0.0, 1.0), color[i], tint)));
  }
  return color;
}

// Which voxel of a plane each pixel shows.
class Projection {
 public:
  // Rows run down, as in imshow, unless the directions are known: then the head, or else the front, is up.
  Projection(const Box& plane, int axis, double zoom, const PatchAxes& known)
      : size_(plane.size), strides_(c_strides(plane.size, 1)), down_(axis == 0 ? 1 : 0), across_(axis == 2 ? 1 : 2) {
    const std::string& directions = known.directions;
    const auto rise = [&](int which) { return (std::string_view(" RLAPSI").find(directions[which]) + 1) / 2; };
    if (rise(across_) > rise(down_)) std::swap(down_, across_);
    upwards_ = directions[down_] == 'S' || directions[down_] == 'A';
    const auto pixels = [&](int which) {
      return std::max(4, static_cast<int>(std::lround(zoom * known.steps[which] * static_cast<double>(size_[which]))));
    };
    width_ = pixels(across_);
    height_ = pixels(down_);
  }

  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] int height() const { return height_; }
  [[nodiscard]] std::array<std::string, 4> sides(const PatchAxes& known) const {
    const auto side = [&](int which, bool at_end) {
      return known.ends[which].empty() ? "" : known.ends[which].substr(at_end ? 1 : 0, 1);
    };
    return {side(across_, false), side(across_, true), side(down_, upwards_), side(down_, !upwards_)};
  }
  // A pixel outside shows the nearest.
  [[nodiscard]] int64_t at(int x, int y) const {
    const int64_t row = std::clamp(y, 0, height_ - 1) * size_[down_] / height_;
    const int64_t column = std::clamp(x, 0, width_ - 1) * size_[across_] / width_;
    return (upwards_ ? size_[down_] - 1 - row : row) * strides_[down_] + column * strides_[across_];
  }

 private:
  Coords size_;
  Coords strides_;
  int down_;
  int across_;
  int width_;
  int height_;
  bool upwards_;
};

}  // namespace

// Steps of the golden angle keep neighbouring labels apart. Magenta is left for what is not finite.
Rgb color_of(double label) {
  const double turn = std::isfinite(label) ? (label - 1) * 0.381966 : 0;
  const double hue = 4.6 * (turn - std::floor(turn));
  const auto level = [&](double peak) {
    return static_cast<uint8_t>(40 + 215 * std::clamp(2 - std::abs(std::remainder(hue - peak, 6)), 0.0, 1.0));
  };
  return {level(0), level(2), level(4)};
}

std::vector<Patch> Patch::of_row(const Batch& batch, const FieldSpec& field, int64_t row, bool packed) {
  const Tensor tensor = batch[field.name];
  const int64_t element_size = size_of(tensor.dtype());
  Coords size = field.size;
  Coords padded = size;
  int64_t first = row * (tensor.size() / batch.size());
  int64_t count = tensor.size() / batch.size();
  if (size.rank() == 0) {
    const Tensor shapes = batch[field.name + "_shape"];
    size = Coords(shapes.values<const int64_t>().subspan(row * shapes.shape()[1], shapes.shape()[1]));
    padded = packed ? size : Coords(tensor.shape().last(size.rank()));
    if (packed) {
      const std::span offsets = batch[field.name + "_offsets"].values<const int64_t>();
      first = offsets[row];
      count = offsets[row + 1] - first;
    }
  }
  const Coords strides = c_strides(padded, element_size);
  View view{static_cast<const std::byte*>(tensor.data()) + first * element_size};
  if (size.rank() == 4) view.data += size[0] / 2 * strides[0];
  for (int axis = size.rank() - 3; axis < size.rank(); ++axis) {
    view.box.size.push_back(axis < 0 ? 1 : size[axis]);
    view.box.start.push_back(axis < 0 ? 0 : -(size[axis] / 2));
    view.strides.push_back(axis < 0 ? 0 : strides[axis]);
  }
  std::vector<Patch> channels;
  for (int64_t at = 0; at < count; at += padded.product()) {
    channels.push_back({{view.data + at * element_size, view.box, view.strides}, tensor.dtype()});
  }
  return channels;
}

std::vector<double> Patch::values(const Box& part) const {
  std::vector<double> values(part.size.product());
  const MutableView target{reinterpret_cast<std::byte*>(values.data()), part, c_strides(part.size, sizeof(double))};
  if (const Box both = intersect(part, view_.box); !both.empty()) {
    (void)Converter({dtype_}, DType::kFloat64, false).copy(view_.slice(both), target.slice(both));
  }
  return values;
}

void Patch::add_to(ValueTally& tally) const {
  for (int64_t z = 0; z < box().size[0]; ++z) tally.add(values(plane_of(box(), 0, z)));
}

std::vector<Plane> draw_planes(std::span<const Patch> image, const Patch* label, int pixels, const PatchAxes& known) {
  const Box& box = image.empty() ? label->box() : image[0].box();
  const std::vector<int> axes = cut_axes(box.size);
  const Coords positions = cut_positions(box, axes, label);
  const auto cut = [&](const Patch* patch, int axis) {
    const Box plane = plane_of(box, axis, positions[axis]);
    return patch != nullptr ? patch->values(plane) : std::vector<double>(plane.size.product());
  };
  const size_t channels = std::max<size_t>(image.size(), 1);
  std::vector<std::vector<double>> cuts;  // each axis's, of each channel
  for (const int axis : axes) {
    for (size_t channel = 0; channel < channels; ++channel)
      cuts.push_back(cut(image.empty() ? nullptr : &image[channel], axis));
  }
  const std::pair<double, double> range = channels > 1 ? color_range(cuts, image[0].dtype()) : grey_range(cuts);
  double longest = 0;
  for (int axis = 0; axis < 3; ++axis) {
    // The thickness of a slice is not shown.
    if (axes.size() > 1 || axis != axes[0])
      longest = std::max(longest, known.steps[axis] * static_cast<double>(box.size[axis]));
  }
  const double zoom = pixels / longest;

  std::vector<Plane> planes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const std::vector<double> labels = cut(label, axes[i]);
    const Projection seen(plane_of(box, axes[i], 0), axes[i], zoom, known);
    std::set<double> shown;
    Picture picture(seen.width(), seen.height(), {});
    for (int y = 0; y < picture.height(); ++y) {
      for (int x = 0; x < picture.width(); ++x) {
        const double own = labels[seen.at(x, y)];
        const bool on_border = labels[seen.at(x - 1, y)] != own || labels[seen.at(x + 1, y)] != own ||
                               labels[seen.at(x, y - 1)] != own || labels[seen.at(x, y + 1)] != own;
        if (own != 0 && std::isfinite(own) && shown.size() < kMostLabels) shown.insert(own);
        const auto value = [&](size_t channel) { return cuts[i * channels + channel % channels][seen.at(x, y)]; };
        picture.set(x, y, pixel_of({value(0), value(1), value(2)}, range, own, on_border));
      }
    }
    planes.push_back({axes[i], positions[axes[i]], std::move(picture), seen.sides(known), std::move(shown)});
  }
  return planes;
}

}  // namespace patchfeed::cli
