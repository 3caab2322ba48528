#include "formats/polygons/outline_volume.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "formats/drawing.h"

namespace patchfeed {
namespace {

constexpr int64_t kTilePixels = 128 * kKiB;
constexpr int64_t kTileRows = 256;

// Draws shapes into some rows and columns. Each edge marks where it crosses a row, and a pass along the row then counts
// the marks, so the memory depends on the tile alone.
template <typename T>
class Tile {
 public:
  explicit Tile(const std::array<double, 4>& matrix) : matrix_(matrix) {}

  void start(const Box& rows_and_columns) {
    box_ = rows_and_columns;
    values_.clear();
  }

  void draw(const Outlines& outlines, int32_t layer, const Projection::Slice& slice) {
    offset_ = slice.offset;
    const std::span<const Outlines::Shape> shapes = outlines.shapes();
    const auto key = [](const Outlines::Shape& shape) { return std::pair(shape.ink.layer, shape.ink.plane); };
    const size_t end = std::ranges::upper_bound(shapes, std::pair(layer, slice.plane), {}, key) - shapes.begin();
    for (size_t i = std::ranges::lower_bound(shapes, std::pair(layer, slice.plane), {}, key) - shapes.begin();
         i < end;) {
      const size_t group = i / Outlines::kShapesInAGroup;
      const size_t group_end = std::min(end, (group + 1) * Outlines::kShapesInAGroup);
      if (touches(projected(outlines.groups()[group]))) {
        for (; i < group_end; ++i) draw(outlines, shapes[i]);
      }
      i = group_end;
    }
  }

  // Null if nothing has been drawn.
  [[nodiscard]] const T* values() const { return values_.empty() ? nullptr : values_.data(); }

 private:
  [[nodiscard]] PlanePoint projected(const PlanePoint& point) const {
    return {matrix_[0] * point.x + matrix_[1] * point.y + offset_.x,
            matrix_[2] * point.x + matrix_[3] * point.y + offset_.y};
  }

  // Rounding keeps the order of numbers, so this holds each projected point exactly.
  [[nodiscard]] Bounds projected(const Bounds& bounds) const {
    Bounds result;
    for (const double x : {bounds.low.x, bounds.high.x}) {
      for (const double y : {bounds.low.y, bounds.high.y}) result.add(projected(PlanePoint{x, y}));
    }
    return result;
  }

  // The first row whose middle is at or below `y`, and the first column whose middle is to the right of `x`, counted
  // from the tile's. So shapes that share an edge share no pixel, and ties go as in GDAL.
  [[nodiscard]] int64_t row_from(double y) const { return clamped(std::ceil(y), 0); }
  [[nodiscard]] int64_t column_after(double x) const { return clamped(std::floor(x) + 1, 1); }
  [[nodiscard]] int64_t clamped(double index, int axis) const {
    const double own = index - static_cast<double>(box_.start[axis]);
    return own > 0 ? static_cast<int64_t>(std::min(own, static_cast<double>(box_.size[axis]))) : 0;
  }

  [[nodiscard]] bool touches(const Bounds& bounds) const {
    return row_from(bounds.low.y) < row_from(bounds.high.y) && column_after(bounds.low.x) < column_after(bounds.high.x);
  }

  void draw(const Outlines& outlines, const Outlines::Shape& shape) {
    const Bounds bounds = projected(shape.bounds);
    if (!touches(bounds)) return;
    const int64_t width = box_.size[1];
    if (values_.empty()) values_.resize(box_.size.product());
    if (marks_.size() < values_.size()) marks_.resize(values_.size());
    const int64_t left = column_after(bounds.low.x);
    const int64_t right = column_after(bounds.high.x);
    for (const Outlines::Run& run : outlines.runs(shape)) {
      const Bounds own = projected(run.bounds);
      if (row_from(own.low.y) == row_from(own.high.y) || column_after(own.low.x) >= right) continue;
      const std::span<const PlanePoint> points = outlines.points(run);
      PlanePoint from = projected(points[0]);
      for (const PlanePoint& point : points.subspan(1)) {
        const PlanePoint to = projected(point);
        from.y < to.y ? mark(from, to, left, right) : mark(to, from, left, right);
        from = to;
      }
    }
    const auto value = static_cast<T>(shape.ink.value);
    for (int64_t row = row_from(bounds.low.y), end = row_from(bounds.high.y); row < end; ++row) {
      uint8_t* const marks = &marks_[row * width];
      T* const values = &values_[row * width];
      // Most of a row has no marks, so it goes from one to the next.
      for (uint8_t* first = next_mark(marks + left, marks + right); first != marks + right;) {
        *first = 0;
        uint8_t* const last = next_mark(first, marks + right);
        std::for_each(values + (first - marks), values + (last - marks), [&](T& own) { own = std::max(own, value); });
        if (last != marks + right) *last = 0;
        first = next_mark(last, marks + right);
      }
    }
  }

  static uint8_t* next_mark(uint8_t* first, uint8_t* end) {
    void* const found = std::memchr(first, 1, end - first);
    return found == nullptr ? end : static_cast<uint8_t*>(found);
  }

  void mark(const PlanePoint& top, const PlanePoint& bottom, int64_t left, int64_t right) {
    for (int64_t row = row_from(top.y), end = row_from(bottom.y); row < end; ++row) {
      const auto y = static_cast<double>(box_.start[0] + row);
      const int64_t column =
          std::max(left, column_after((y - top.y) * (bottom.x - top.x) / (bottom.y - top.y) + top.x));
      if (column < right) marks_[row * box_.size[1] + column] ^= 1;
    }
  }

  std::array<double, 4> matrix_;
  PlanePoint offset_;
  Box box_;
  std::vector<T> values_;
  std::vector<uint8_t> marks_;  // all 0 between shapes
};

class OutlineVolume final : public Volume {
 public:
  OutlineVolume(const std::string& name, const ArrayInfo& info, const Digest& version,
                std::shared_ptr<const DerivedBytes> outlines, Projection projection)
      : Volume(name, info, version), outlines_(std::move(outlines)), projection_(std::move(projection)) {}

  void read(const Box& box, Reader& /*reader*/, PieceSink sink) const override {
    if (box.empty()) return;
    outlines_->file().check_now_and_then();
    const DerivedBytes::Held held = outlines_->get();
    const Outlines outlines(held.bytes);
    const int64_t size = size_of(info().encoding.dtype);
    size == 1   ? draw<uint8_t>(outlines, box, sink)
    : size == 2 ? draw<uint16_t>(outlines, box, sink)
                : draw<uint32_t>(outlines, box, sink);
  }

  void plan(const Box& /*box*/, ReadPlan& plan) const override { outlines_->plan(plan); }
  [[nodiscard]] int64_t mappable_bytes() const override { return 0; }
  [[nodiscard]] int64_t working_bytes() const override { return kTilePixels * (1 + size_of(info().encoding.dtype)); }

 private:
  template <typename T>
  void draw(const Outlines& outlines, const Box& box, PieceSink sink) const {
    static constexpr T kBackground = 0;
    const int y = box.rank() - 2;
    const int first_outer = info().channel_axis ? 1 : 0;
    Coords tile_shape = Coords::filled(box.rank(), 1);
    tile_shape[y] = std::min(box.size[y], kTileRows);
    tile_shape[y + 1] = kTilePixels / tile_shape[y];
    const std::vector<Projection::Slice>& slices = projection_.slices;
    const bool is_extruded = !slices.empty() && slices[0].index == Projection::kEverySlice;
    Tile<T> tile(projection_.matrix);
    for_each_tile(box, tile_shape, [&](const Box& part) {
      int64_t index = 0;
      for (int axis = first_outer; axis < y; ++axis) index = index * info().shape[axis] + part.start[axis];
      if (is_extruded) index = Projection::kEverySlice;
      tile.start({{part.start[y], part.start[y + 1]}, {part.size[y], part.size[y + 1]}});
      for (auto slice = std::ranges::lower_bound(slices, index, {}, &Projection::Slice::index);
           slice != slices.end() && slice->index == index; ++slice) {
        tile.draw(outlines, first_outer == 1 ? static_cast<int32_t>(part.start[0]) : 0, *slice);
      }
      const bool is_empty = tile.values() == nullptr;
      sink({reinterpret_cast<const std::byte*>(is_empty ? &kBackground : tile.values()), part,
            is_empty ? Coords::filled(part.rank(), 0) : c_strides(part.size, sizeof(T))});
    });
  }

  std::shared_ptr<const DerivedBytes> outlines_;
  Projection projection_;  // its slices are sorted
};

class UndrawnVolume final : public Volume, public Drawing {
 public:
  UndrawnVolume(const std::string& name, const ArrayInfo& info, std::shared_ptr<const DerivedBytes> outlines,
                Project project)
      : Volume(name, info, outlines->version()), outlines_(std::move(outlines)), project_(std::move(project)) {}

  [[nodiscard]] bool lacks_grid() const override { return true; }

  [[nodiscard]] std::unique_ptr<Volume> draw_on(const Volume& reference, const Coords& spatial_axes) const override {
    ArrayInfo drawn = info();
    drawn.shape = drawn.channel_axis ? Coords{drawn.shape[0]} : Coords();
    Projection projection = project_(reference, spatial_axes, drawn);
    if (drawn.channel_axis && !drawn.axes.empty()) drawn.axes[0] = axis_named("c");
    std::ranges::stable_sort(projection.slices, {}, &Projection::Slice::index);
    Digest digest = version();
    digest.add(shape_text(drawn.shape)).add(std::as_bytes(std::span(projection.matrix)));
    for (const Projection::Slice& slice : projection.slices) {
      digest.add(slice.index).add(slice.plane).add(std::as_bytes(std::span(&slice.offset, 1)));
    }
    return std::make_unique<OutlineVolume>(name(), drawn, digest, outlines_, std::move(projection));
  }

  void read(const Box& /*box*/, Reader& /*reader*/, PieceSink /*sink*/) const override { fail_without_grid(name()); }
  void plan(const Box& /*box*/, ReadPlan& /*plan*/) const override {}
  [[nodiscard]] int64_t mappable_bytes() const override { return 0; }

 private:
  std::shared_ptr<const DerivedBytes> outlines_;
  Project project_;
};

}  // namespace

void name_layers(ArrayInfo& info, const std::vector<std::string>& names) {
  info.encoding.dtype = names.size() > UINT8_MAX ? DType::kUInt16 : DType::kUInt8;
  for (int64_t layer = 0; layer < std::ssize(names); ++layer) {
    info.class_names[layer + 1] = names[layer];
    if (names.size() > 1) info.segments.push_back({names[layer], layer, layer + 1});
  }
  if (names.size() <= 1) return;
  info.channel_axis = 0;
  info.shape = {std::ssize(names)};
}

std::unique_ptr<Volume> make_outline_volume(const std::string& name, ArrayInfo info, int rank,
                                            std::shared_ptr<const DerivedBytes> outlines, Project project) {
  info.is_label = true;
  // The undrawn volume and the drawn one each have the names twice.
  for (const auto& [value, text] : info.class_names) info.held_bytes += 4 * (80 + std::ssize(text));
  for (int axis = 0; axis < rank; ++axis) info.shape.push_back(1);
  return std::make_unique<UndrawnVolume>(name, info, std::move(outlines), std::move(project));
}

}  // namespace patchfeed
