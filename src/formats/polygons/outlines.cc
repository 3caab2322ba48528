#include "formats/polygons/outlines.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <tuple>

#include "base/box.h"
#include "base/error.h"

namespace patchfeed {
namespace {

constexpr size_t kEdgesInARun = 64;

// The bytes are these, and then as many of each in this order. Each name ends with a zero byte.
struct Counts {
  size_t shapes = 0;
  size_t groups = 0;
  size_t runs = 0;
  size_t points = 0;
  size_t numbers = 0;
};

template <typename T>
std::span<const T> take(std::string_view& bytes, size_t count) {
  const std::span<const T> taken(reinterpret_cast<const T*>(bytes.data()), count);
  bytes.remove_prefix(taken.size_bytes());
  return taken;
}

template <typename Range>
void put(std::byte*& out, const Range& values) {
  using T = typename Range::value_type;
  out = reinterpret_cast<std::byte*>(std::uninitialized_copy(values.begin(), values.end(), reinterpret_cast<T*>(out)));
}

// With a deque's own share.
template <typename T>
constexpr int64_t kBytesFor = sizeof(T) + sizeof(T) / 8;

}  // namespace

void Bounds::add(const PlanePoint& point) { add(Bounds{point, point}); }

void Bounds::add(const Bounds& other) {
  low = {std::min(low.x, other.low.x), std::min(low.y, other.low.y)};
  high = {std::max(high.x, other.high.x), std::max(high.y, other.high.y)};
}

Outlines::Outlines(std::string_view bytes) {
  const Counts counts = take<Counts>(bytes, 1)[0];
  shapes_ = take<Shape>(bytes, counts.shapes);
  groups_ = take<Bounds>(bytes, counts.groups);
  runs_ = take<Run>(bytes, counts.runs);
  points_ = take<PlanePoint>(bytes, counts.points);
  numbers_ = take<double>(bytes, counts.numbers);
  names_ = bytes;
}

Bounds Outlines::bounds() const {
  Bounds all;
  for (const Bounds& group : groups_) all.add(group);
  return all;
}

std::vector<std::string> Outlines::names() const {
  std::vector<std::string> names;
  for (std::string_view rest = names_; !rest.empty(); rest.remove_prefix(names.back().size() + 1)) {
    names.emplace_back(rest.substr(0, rest.find('\0')));
  }
  return names;
}

void OutlineBuilder::add_point(const PlanePoint& point) {
  if (std::ssize(points_) == kMaxOutlinePoints) {
    fail(ErrorCode::kData, "{}: has more than {} points, which is the limit; simplify or split it", name_,
         kMaxOutlinePoints);
  }
  memory_.add(kBytesFor<PlanePoint>);
  points_.push_back(point);
}

void OutlineBuilder::end_ring() {
  if (points_.size() - ring_start_ < 3) return points_.resize(ring_start_);
  const PlanePoint first = points_[ring_start_];
  if (first.x != points_.back().x || first.y != points_.back().y) add_point(first);
  for (size_t start = ring_start_; start + 1 < points_.size(); start += kEdgesInARun) {
    memory_.add(kBytesFor<Outlines::Run>);
    Outlines::Run& run = runs_.emplace_back();
    run.first_point = static_cast<uint32_t>(start);
    run.edges = static_cast<uint32_t>(std::min(kEdgesInARun, points_.size() - 1 - start));
    for (size_t i = start; i <= start + run.edges; ++i) run.bounds.add(points_[i]);
  }
  ring_start_ = points_.size();
}

void OutlineBuilder::end_shape(const Ink& ink) {
  if (runs_.size() == shape_start_) return;
  memory_.add(kBytesFor<Outlines::Shape> + 1);
  Outlines::Shape& shape = shapes_.emplace_back();
  shape = {{}, static_cast<uint32_t>(shape_start_), static_cast<uint32_t>(runs_.size() - shape_start_), ink};
  for (; shape_start_ < runs_.size(); ++shape_start_) shape.bounds.add(runs_[shape_start_].bounds);
}

void OutlineBuilder::drop_since(const Mark& mark) {
  shapes_.resize(std::min(mark.shapes, shapes_.size()));
  runs_.resize(shape_start_ = std::min(mark.runs, runs_.size()));
  points_.resize(ring_start_ = std::min(mark.points, points_.size()));
}

void OutlineBuilder::change_since(const Mark& mark, FunctionRef<void(Ink&)> change) {
  for (size_t i = mark.shapes; i < shapes_.size(); ++i) change(shapes_[i].ink);
}

void OutlineBuilder::finish(const std::vector<std::string>& names, std::span<const double> numbers,
                            DerivedBytes::Room room) {
  // From top to bottom, so that a group is a narrow band.
  std::ranges::sort(shapes_, {}, [](const Outlines::Shape& shape) {
    return std::tie(shape.ink.layer, shape.ink.plane, shape.bounds.low.y);
  });
  std::vector<Bounds> groups((shapes_.size() + Outlines::kShapesInAGroup - 1) / Outlines::kShapesInAGroup);
  for (size_t i = 0; i < shapes_.size(); ++i) groups[i / Outlines::kShapesInAGroup].add(shapes_[i].bounds);
  std::string text;
  for (const std::string& name : names) text.append(name, 0, name.find('\0')).push_back('\0');
  const Counts counts{shapes_.size(), groups.size(), runs_.size(), points_.size(), numbers.size()};
  const size_t size = sizeof(Counts) + counts.shapes * sizeof(Outlines::Shape) + counts.groups * sizeof(Bounds) +
                      counts.runs * sizeof(Outlines::Run) + counts.points * sizeof(PlanePoint) + numbers.size_bytes() +
                      text.size();
  std::byte* out = room(static_cast<int64_t>(size)).data();
  put(out, std::span(&counts, 1));
  put(out, shapes_);
  put(out, groups);
  put(out, runs_);
  put(out, points_);
  put(out, numbers);
  put(out, text);
}

}  // namespace patchfeed
