#pragma once

#include <deque>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include "formats/derived_bytes.h"
#include "formats/header_memory.h"

// Closed shapes in the plane, in a form that can be searched and drawn where it lies in a block of memory.
namespace patchfeed {

inline constexpr int64_t kMaxOutlinePoints = 100'000'000;
// Of those that have a layer each.
inline constexpr int64_t kMaxClasses = 4096;

struct PlanePoint {
  double x = 0;
  double y = 0;
};

struct Bounds {
  static constexpr double kFar = std::numeric_limits<double>::max();

  PlanePoint low{kFar, kFar};
  PlanePoint high{-kFar, -kFar};

  void add(const PlanePoint& point);
  void add(const Bounds& other);
  [[nodiscard]] bool empty() const { return low.x > high.x; }
};

// Where a shape is drawn, and as what.
struct Ink {
  int32_t layer = 0;
  int32_t plane = 0;
  uint32_t value = 1;
};

// A view of what OutlineBuilder wrote.
class Outlines {
 public:
  // Some consecutive edges of a ring.
  struct Run {
    Bounds bounds;
    uint32_t first_point = 0;
    uint32_t edges = 0;
  };
  // What lies inside an odd number of its rings.
  struct Shape {
    Bounds bounds;
    uint32_t first_run = 0;
    uint32_t runs = 0;
    Ink ink;
  };
  static constexpr size_t kShapesInAGroup = 64;

  explicit Outlines(std::string_view bytes);

  // By layer, then by plane.
  [[nodiscard]] std::span<const Shape> shapes() const { return shapes_; }
  // The bounds of each kShapesInAGroup shapes.
  [[nodiscard]] std::span<const Bounds> groups() const { return groups_; }
  [[nodiscard]] std::span<const Run> runs(const Shape& shape) const {
    return runs_.subspan(shape.first_run, shape.runs);
  }
  [[nodiscard]] std::span<const PlanePoint> points(const Run& run) const {
    return points_.subspan(run.first_point, run.edges + 1);
  }
  [[nodiscard]] Bounds bounds() const;

  // Whatever else the format keeps.
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] std::span<const double> numbers() const { return numbers_; }

 private:
  std::span<const Shape> shapes_;
  std::span<const Bounds> groups_;
  std::span<const Run> runs_;
  std::span<const PlanePoint> points_;
  std::span<const double> numbers_;
  std::string_view names_;
};

// Takes its memory from the budget. Throws kResources, or kData beyond kMaxOutlinePoints.
class OutlineBuilder {
 public:
  struct Mark {
    size_t shapes = 0;
    size_t runs = 0;
    size_t points = 0;
  };

  OutlineBuilder(Budget& budget, const std::string& name) : name_(name), memory_(budget, name) {}

  void add_point(const PlanePoint& point);
  // Closes the ring, which may repeat its first point or not. One with no area is dropped.
  void end_ring();
  void end_shape(const Ink& ink);

  // These go between shapes.
  [[nodiscard]] Mark mark() const { return {shapes_.size(), runs_.size(), points_.size()}; }
  void drop_since(const Mark& mark);
  void change_since(const Mark& mark, FunctionRef<void(Ink&)> change);

  void finish(const std::vector<std::string>& names, std::span<const double> numbers, DerivedBytes::Room room);

  [[nodiscard]] HeaderMemory& memory() { return memory_; }

 private:
  std::string name_;
  HeaderMemory memory_;
  std::deque<Outlines::Shape> shapes_;
  std::deque<Outlines::Run> runs_;
  std::deque<PlanePoint> points_;
  size_t ring_start_ = 0;   // among the points
  size_t shape_start_ = 0;  // among the runs
};

}  // namespace patchfeed
