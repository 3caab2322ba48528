#include "kernels/cover.h"

#include <algorithm>
#include <cmath>

namespace patchfeed {
namespace {

using Triple = std::array<double, 3>;

// Smaller parts fit more closely, but each takes about as long to begin as 30 rows do to copy.
constexpr int64_t kPlanes = 8;
constexpr int64_t kRows = 16;

Triple last_three(const Point& point, int rank) {
  Triple last{};
  for (int i = std::max(0, 3 - rank); i < 3; ++i) last[i] = point[rank - 3 + i];
  return last;
}

Triple cross(const Triple& a, const Triple& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

}  // namespace

// Any direction gives a slab that holds it all. Those at right angles to two of its edges give the tightest.
Cover::Cover(int rank, const Point& middle, const Matrix& half_edges, const Point& slack)
    : middle_(last_three(middle, rank)) {
  std::array<Triple, 6> edges{{{}, {}, {}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}}};
  for (int i = std::max(0, 3 - rank); i < 3; ++i) edges[i] = last_three(half_edges[rank - 3 + i], rank);
  const Triple margin = last_three(slack, rank);
  for (int first = 0; first < 3; ++first) {
    for (int second = first + 1; second < 6; ++second) {
      Slab slab{cross(edges[first], edges[second])};
      if (std::ranges::count(slab.normal, 0.0) >= 2) continue;
      for (int from = 0; from < rank; ++from) {
        const Triple edge = last_three(half_edges[from], rank);
        slab.half_width += std::abs(slab.normal[0] * edge[0] + slab.normal[1] * edge[1] + slab.normal[2] * edge[2]);
      }
      for (int i = 0; i < 3; ++i) slab.half_width += std::abs(slab.normal[i]) * margin[i];
      slabs_[count_++] = slab;
    }
  }
}

bool Cover::trim(Box& box, int axis) const {
  const int skipped = box.rank() - 3;
  Triple center{};
  Triple half{};
  for (int i = std::max(0, -skipped); i < 3; ++i) {
    if (skipped + i == axis) continue;
    half[i] = static_cast<double>(box.size[skipped + i] - 1) / 2;
    center[i] = static_cast<double>(box.start[skipped + i]) + half[i] - middle_[i];
  }
  auto low = static_cast<double>(box.start[axis]);
  auto high = static_cast<double>(box.end(axis) - 1);
  for (const Slab& slab : std::span(slabs_).first(count_)) {
    double offset = 0;
    double width = slab.half_width;
    for (int i = 0; i < 3; ++i) {
      offset += slab.normal[i] * center[i];
      width += std::abs(slab.normal[i]) * half[i];
    }
    const double weight = slab.normal[axis - skipped];
    if (std::abs(weight) < 1e-9 * width) continue;
    const double inverse = 1 / weight;
    const double place = middle_[axis - skipped] - offset * inverse;
    low = std::max(low, place - width * std::abs(inverse));
    high = std::min(high, place + width * std::abs(inverse));
  }
  if (std::ceil(low) > high) return false;
  box.start[axis] = static_cast<int64_t>(std::ceil(low));
  box.size[axis] = static_cast<int64_t>(std::floor(high)) - box.start[axis] + 1;
  return true;
}

void Cover::for_each_slab(const Box& box, FunctionRef<bool(const Box&)> visit) const {
  const int planes = box.rank() - 3;
  Box rest = box;
  for (bool goes_on = count_ > 0 && planes >= 0; goes_on && !rest.empty();) {
    Box slab = rest;
    slab.size[planes] = std::min(kPlanes, rest.size[planes]);
    rest.start[planes] += slab.size[planes];
    rest.size[planes] -= slab.size[planes];
    if (trim(slab, planes + 1)) goes_on = visit(slab);
  }
  if (!rest.empty()) visit(rest);
}

void Cover::for_each_part(const Box& box, FunctionRef<void(const Box&)> visit) const {
  if (count_ == 0) return visit(box);
  const int last = box.rank() - 1;
  Coords shape = box.size;
  if (last >= 2) shape[last - 2] = kPlanes;
  for_each_tile(box, shape, [&](Box planes) {
    if (!trim(planes, last - 1)) return;
    Coords rows = planes.size;
    const int64_t wanted = last >= 2 ? kRows * std::min<int64_t>(2, kPlanes / planes.size[last - 2]) : 2 * kRows;
    rows[last - 1] = ceil_div(rows[last - 1], ceil_div(rows[last - 1], wanted));
    for_each_tile(planes, rows, [&](Box part) {
      if (trim(part, last)) visit(part);
    });
  });
}

}  // namespace patchfeed
