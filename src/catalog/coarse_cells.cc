#include "catalog/coarse_cells.h"

#include <algorithm>

#include "base/search.h"
#include "catalog/grid_math.h"
#include "catalog/lattice.h"

namespace patchfeed {
namespace {

bool is_zero(const std::byte* bytes, int64_t count) {
  return std::all_of(bytes, bytes + count, [](std::byte one) { return one == std::byte{0}; });
}

int64_t voxels_in(const Box& box) { return box.empty() ? 0 : box.size.product(); }

}  // namespace

CoarseCells::CoarseCells(const TargetReader& targets, const Subject& subject)
    : map_(targets.array(subject).to_stored()),
      sampled_(subject.sampled),
      stored_(targets.extent(subject, Voxels::kStored)),
      hole_(targets.spec().hole ? targets.spec().hole(subject.sampled) : Box()),
      element_size_(targets.element_size()) {}

void CoarseCells::for_each(int64_t first, int64_t count, const std::byte* elements, Visit visit) const {
  const int last = stored_.rank() - 1;
  for_each_box_of_ranks(stored_, first, first + count, [&](const Box& part) {
    const int64_t row_bytes = part.size[last] * element_size_;
    for_each_tile(part, slab_shape(part.size, part.size[last]), [&](const Box& row) {
      if (!is_zero(elements, row_bytes)) for_each_in_row(row, elements, visit);
      elements += row_bytes;
    });
  });
}

void CoarseCells::for_each_in_row(const Box& row, const std::byte* elements, Visit visit) const {
  const int last = row.rank() - 1;
  const double step = map_.matrix[last][last];
  const auto longest = static_cast<int64_t>(std::min(1 / step + 2, 0x1p60));
  Box cell = box_along_axes(map_, sampled_, row);
  const int64_t end = cell.end(last);
  for (int64_t stored = row.start[last]; stored < row.end(last); ++stored, elements += element_size_) {
    cell.size[last] = first_where(std::min(longest, end - cell.start[last]), [&](int64_t i) {
      return nearest_voxel(map_.offset[last] + step * static_cast<double>(cell.start[last] + i)) > stored;
    });
    if (!is_zero(elements, element_size_)) {
      const int64_t voxels = voxels_in(cell) - (hole_.rank() == 0 ? 0 : voxels_in(intersect(cell, hole_)));
      if (voxels > 0) visit(elements, cell, voxels);
    }
    cell.start[last] += cell.size[last];
  }
}

Coords CoarseCells::voxel(const Box& cell, int64_t nth) const {
  Coords found;
  for_each_box_around(cell, hole_, [&](const Box& part) {
    if (nth >= 0 && nth < part.size.product()) found = Lattice::over(part).at(nth);
    nth -= part.size.product();
  });
  return found;
}

}  // namespace patchfeed
