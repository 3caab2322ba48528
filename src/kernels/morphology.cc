#include "kernels/morphology.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <numeric>

#include "base/error.h"

namespace patchfeed {
namespace {

// One row of a box, as it lies in the patch.
struct Row {
  Coords start;
  int64_t first;  // its first voxel's number in the box
  int64_t length;
  std::byte* data;
  int64_t element_size;

  [[nodiscard]] uint64_t label(int64_t j) const {
    switch (element_size) {
      case 1:
        return load<uint8_t>(j);
      case 2:
        return load<uint16_t>(j);
      case 4:
        return load<uint32_t>(j);
      default:
        return load<uint64_t>(j);
    }
  }
  void set(int64_t j, uint64_t value) const { std::memcpy(data + j * element_size, &value, element_size); }

  template <typename T>
  [[nodiscard]] T load(int64_t j) const {
    T value = 0;
    std::memcpy(&value, data + j * sizeof(T), sizeof(T));
    return value;
  }
};

void for_each_row(const LabelPatch& patch, const Box& box, FunctionRef<void(const Row&)> visit) {
  const Coords strides = c_strides(patch.shape, patch.element_size);
  const int last = box.rank() - 1;
  for (int64_t first = 0; first < box.size.product(); first += box.size[last]) {
    Coords start = unravel(first, box.size);
    for (int axis = 0; axis <= last; ++axis) start[axis] += box.start[axis];
    const int64_t offset = std::inner_product(start.begin(), start.end(), strides.begin(), int64_t{0});
    visit({start, first, box.size[last], patch.data + offset, patch.element_size});
  }
}

void include(Box& box, const Box& more) {
  for (int axis = 0; axis < box.rank(); ++axis) {
    const int64_t end = std::max(box.end(axis), more.end(axis));
    box.start[axis] = std::min(box.start[axis], more.start[axis]);
    box.size[axis] = end - box.start[axis];
  }
}

// A set of a box's voxels, held as each voxel's squared distance from it, so that a ball is one pass for each axis.
class VoxelSet {
 public:
  VoxelSet(const Coords& shape, std::span<std::byte> scratch)
      : shape_(shape),
        distances_(reinterpret_cast<int16_t*>(scratch.data()), shape.product()),
        spare_(distances_.data() + distances_.size(), distances_.size()) {}

  [[nodiscard]] bool has(int64_t voxel) const { return distances_[voxel] == 0; }
  void set(int64_t voxel, bool is_member) { distances_[voxel] = is_member ? 0 : kFar; }

  void dilate(double radius) {
    const Coords strides = c_strides(shape_, 1);
    for (int axis = 0; axis < shape_.rank(); ++axis) spread(shape_[axis], strides[axis], static_cast<int>(radius));
    const auto most = static_cast<int16_t>(radius * radius);
    for (int16_t& distance : distances_) distance = distance <= most ? 0 : kFar;
  }
  void erode(double radius) {
    invert();
    dilate(radius);
    invert();
  }

 private:
  // Beyond any ball, with room for one axis's square on top.
  static constexpr int16_t kFar = 1 << 14;

  void invert() {
    for (int16_t& distance : distances_) distance = distance == 0 ? kFar : 0;
  }

  static void lower(int16_t* to, const int16_t* from, int64_t count, int square) {
    for (int64_t i = 0; i < count; ++i) to[i] = std::min(to[i], static_cast<int16_t>(from[i] + square));
  }

  void spread(int64_t length, int64_t stride, int reach) {
    std::ranges::copy(distances_, spare_.begin());
    for (int64_t run = 0; run < std::ssize(distances_); run += length * stride) {
      for (int step = 1; step <= reach && step < length; ++step) {
        const int64_t count = (length - step) * stride;
        lower(&distances_[run], &spare_[run + step * stride], count, step * step);
        lower(&distances_[run + step * stride], &spare_[run], count, step * step);
      }
    }
  }

  Coords shape_;
  std::span<int16_t> distances_;
  std::span<int16_t> spare_;
};

// A union-find forest over a box's voxels. A component's root is its first voxel, and holds its size, negated.
class Components {
 public:
  Components(const Coords& shape, std::span<std::byte> scratch)
      : shape_(shape), parents_(reinterpret_cast<int32_t*>(scratch.data()), shape.product()) {
    std::ranges::fill(parents_, kNone);
    const Coords threes = Coords::filled(shape.rank(), 3);
    const Coords strides = c_strides(shape, 1);
    for (int64_t number = 0; number < threes.product() / 2; ++number) {
      Coords steps = unravel(number, threes);
      for (int axis = 0; axis < shape.rank(); ++axis) --steps[axis];
      earlier_.push_back({steps, std::inner_product(steps.begin(), steps.end(), strides.begin(), int64_t{0})});
    }
  }

  // Voxels are added in C order.
  void add(int64_t voxel) {
    parents_[voxel] = -1;
    const Coords place = unravel(voxel, shape_);
    for (const Neighbour& neighbour : earlier_) {
      if (lies_inside(place, neighbour.steps) && has(voxel + neighbour.offset)) join(voxel, voxel + neighbour.offset);
    }
  }

  [[nodiscard]] bool has(int64_t voxel) const { return parents_[voxel] != kNone; }
  // 0 unless it is a root.
  [[nodiscard]] int64_t size_at(int64_t voxel) const { return has(voxel) ? std::max(0, -parents_[voxel]) : 0; }

  int64_t root_of(int64_t voxel) {
    int64_t root = voxel;
    while (parents_[root] >= 0) root = parents_[root];
    while (voxel != root) voxel = std::exchange(parents_[voxel], static_cast<int32_t>(root));
    return root;
  }

 private:
  static constexpr int32_t kNone = std::numeric_limits<int32_t>::min();

  struct Neighbour {
    Coords steps;
    int64_t offset;
  };

  [[nodiscard]] bool lies_inside(const Coords& place, const Coords& steps) const {
    for (int axis = 0; axis < shape_.rank(); ++axis) {
      if (place[axis] + steps[axis] < 0 || place[axis] + steps[axis] >= shape_[axis]) return false;
    }
    return true;
  }

  void join(int64_t one, int64_t other) {
    const auto [first, second] = std::minmax({root_of(one), root_of(other)});
    if (first == second) return;
    parents_[first] += parents_[second];
    parents_[second] = static_cast<int32_t>(first);
  }

  Coords shape_;
  std::span<int32_t> parents_;
  std::vector<Neighbour> earlier_;
};

}  // namespace

std::vector<ClassBox> find_classes(const LabelPatch& patch) {
  const int last = patch.shape.rank() - 1;
  std::map<uint64_t, Box> boxes;
  for_each_row(patch, Box::whole(patch.shape), [&](const Row& row) {
    for (int64_t first = 0, end = 0; first < row.length; first = end) {
      const uint64_t label = row.label(first);
      while (end < row.length && row.label(end) == label) ++end;
      if (label == 0 || label == patch.fill) continue;
      Box run{row.start, Coords::filled(last + 1, 1)};
      run.start[last] = first;
      run.size[last] = end - first;
      include(boxes.try_emplace(label, run).first->second, run);
      if (std::ssize(boxes) <= kMaxPerturbedClasses) continue;
      fail(ErrorCode::kData, "perturb: a patch has over {} classes; merge some with the source's remap",
           kMaxPerturbedClasses);
    }
  });
  std::vector<ClassBox> classes;
  classes.reserve(boxes.size());
  for (const auto& [label, box] : boxes) classes.push_back({label, box});
  return classes;
}

void reshape_class(const LabelPatch& patch, const ClassBox& place, Morphology operation, double radius) {
  // Even a dilated class stays clear of this box's faces, so the rest of the patch makes no difference.
  const int64_t margin = static_cast<int64_t>(radius) + 1;
  Box box = place.box;
  for (int axis = 0; axis < box.rank(); ++axis) {
    box.start[axis] -= margin;
    box.size[axis] += 2 * margin;
  }
  box = intersect(box, Box::whole(patch.shape));

  VoxelSet voxels(box.size, patch.scratch);
  for_each_row(patch, box, [&](const Row& row) {
    for (int64_t j = 0; j < row.length; ++j) voxels.set(row.first + j, row.label(j) == place.label);
  });
  if (operation == Morphology::kDilation || operation == Morphology::kClosing) voxels.dilate(radius);
  if (operation != Morphology::kDilation) voxels.erode(radius);
  if (operation == Morphology::kOpening) voxels.dilate(radius);
  for_each_row(patch, box, [&](const Row& row) {
    for (int64_t j = 0; j < row.length; ++j) {
      const bool is_member = voxels.has(row.first + j);
      if (is_member != (row.label(j) == place.label)) row.set(j, is_member ? place.label : 0);
    }
  });
}

void drop_component(const LabelPatch& patch, const ClassBox& place, double limit,
                    FunctionRef<int64_t(int64_t)> choose) {
  Components components(place.box.size, patch.scratch);
  for_each_row(patch, place.box, [&](const Row& row) {
    for (int64_t j = 0; j < row.length; ++j) {
      if (row.label(j) == place.label) components.add(row.first + j);
    }
  });
  const auto is_small_root = [&](int64_t voxel) {
    return components.size_at(voxel) > 0 && static_cast<double>(components.size_at(voxel)) < limit;
  };
  const int64_t voxels = place.box.size.product();
  int64_t count = 0;
  for (int64_t voxel = 0; voxel < voxels; ++voxel) count += is_small_root(voxel) ? 1 : 0;
  if (count == 0) return;
  int64_t root = -1;
  for (int64_t left = choose(count) + 1; left > 0;) left -= is_small_root(++root) ? 1 : 0;
  for_each_row(patch, place.box, [&](const Row& row) {
    for (int64_t j = 0; j < row.length; ++j) {
      if (components.has(row.first + j) && components.root_of(row.first + j) == root) row.set(j, 0);
    }
  });
}

}  // namespace patchfeed
