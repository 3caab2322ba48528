#include "kernels/reducer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "kernels/interpolation_kernels.h"

namespace patchfeed {
namespace {

// The most stored voxels of a row that are loaded at once.
constexpr int64_t kRow = 1024;

double real(int64_t number) { return static_cast<double>(number); }

// What a cell covers of one axis.
struct Span {
  double from;
  double to;

  [[nodiscard]] int64_t first() const { return static_cast<int64_t>(std::floor(from)); }
  [[nodiscard]] int64_t end() const { return static_cast<int64_t>(std::ceil(to)); }
  [[nodiscard]] double weight(int64_t voxel) const {
    return std::min(to, real(voxel + 1)) - std::max(from, real(voxel));
  }
  [[nodiscard]] Span within(const Box& box, int axis) const {
    return {std::max(from, real(box.start[axis])), std::min(to, real(box.end(axis)))};
  }
};

// The middle of some cell, in the stream's voxels, on an axis where cells are `step` of those long.
double middle_of_a_cell(const Footprint& footprint, int axis, double step) {
  const Point& weights = footprint.warp.matrix[axis];
  const auto is_used = [](double weight) { return weight != 0; };
  const auto from = std::ranges::find_if(weights, is_used) - weights.begin();
  if (std::ranges::count_if(weights, is_used) != 1 || std::abs(weights[from]) != 1 ||
      (footprint.warp.elastic && (footprint.warp.elastic->axes >> from & 1U) != 0)) {
    return (step - 1) / 2;
  }
  return std::fmod(footprint.pivot[axis] + weights[from] * footprint.first[from], step);
}

struct Winner {
  uint64_t label = 0;
  double weight = 0;
};

// The weights of a bounded number of labels.
class Poll {
 public:
  // False if there is no room for another label.
  bool add(uint64_t label, double weight) {
    size_t slot = mix(label) % kSlots;
    while (slots_[slot] != 0 && entries_[slots_[slot] - 1].label != label) slot = (slot + 1) % kSlots;
    if (slots_[slot] == 0) {
      if (count_ == entries_.size()) return false;
      entries_[count_++] = {label, 0, slot};
      slots_[slot] = static_cast<uint16_t>(count_);
    }
    entries_[slots_[slot] - 1].weight += weight;
    return true;
  }

  // Lets its labels challenge `winner`, and empties itself.
  void close(Winner& winner) {
    for (const Entry& entry : std::span(entries_).first(std::exchange(count_, 0))) {
      slots_[entry.slot] = 0;
      if (std::pair(entry.weight, entry.label) > std::pair(winner.weight, winner.label)) {
        winner = {entry.label, entry.weight};
      }
    }
  }

 private:
  static constexpr size_t kSlots = 1024;
  struct Entry {
    uint64_t label;
    double weight;
    size_t slot;
  };

  std::array<uint16_t, kSlots> slots_{};  // 0, or 1 more than the entry's number
  std::array<Entry, kSlots / 2> entries_;
  size_t count_ = 0;
};

}  // namespace

// Cells whose stored voxels are loaded once; or one cell that is too large for that, and is gone through in slabs.
class Reducer::Chunk {
 public:
  Chunk(const Reducer& reducer, const Box& cells, int64_t element_size, std::byte* buffer, Resampler::Load load)
      : reducer_(reducer),
        cells_(cells),
        last_(cells.rank() - 1),
        stored_(reducer.stored_box(cells)),
        element_size_(element_size),
        buffer_(buffer),
        load_(load) {
    Coords cut = stored_.size;
    cut[last_] = std::min(cut[last_], kRow);
    slab_shape_ = slab_shape(cut, reducer.capacity_);
    for (int64_t i = 0; i <= cells.size[last_]; ++i) edges_[i] = reducer.edge(last_, cells.start[last_] + i);
    if (is_resident()) load_(view_of(stored_));
  }

  void average(const MutableView& target) {
    for_each_cell_row([&](const Coords& start) { average_row(reinterpret_cast<float*>(target.at(start))); });
  }

  template <typename T>
  void vote(const MutableView& target) {
    Poll poll;
    for_each_cell_row([&](const Coords& start) { vote_row(poll, reinterpret_cast<T*>(target.at(start))); });
  }

 private:
  using RowVisitor = FunctionRef<void(const std::byte* row, double weight)>;

  [[nodiscard]] bool is_resident() const { return slab_shape_ == stored_.size; }
  [[nodiscard]] MutableView view_of(const Box& box) const { return {buffer_, box, c_strides(box.size, element_size_)}; }
  [[nodiscard]] Span span_of(int64_t nth) const { return {edges_[nth], edges_[nth + 1]}; }

  void for_each_cell_row(FunctionRef<void(const Coords&)> visit) {
    for_each_tile(cells_, slab_shape(cells_.size, cells_.size[last_]), [&](const Box& row) {
      for (int axis = 0; axis < last_; ++axis) {
        outer_[axis] = {reducer_.edge(axis, row.start[axis]), reducer_.edge(axis, row.start[axis] + 1)};
      }
      visit(row.start);
    });
  }

  void for_each_slab(FunctionRef<void(const MutableView&)> visit) const {
    if (is_resident()) return visit(view_of(stored_));
    for_each_tile(stored_, slab_shape_, [&](const Box& slab) {
      load_(view_of(slab));
      visit(view_of(slab));
    });
  }

  // Visits the slab's rows that lie under the present row of cells.
  void for_each_row(const MutableView& slab, RowVisitor visit, int axis = 0, int64_t offset = 0,
                    double weight = 1) const {
    if (axis == last_) return visit(slab.data + offset, weight);
    const Span span = outer_[axis].within(slab.box, axis);
    for (int64_t i = span.first(), end = span.end(); i < end; ++i) {
      for_each_row(slab, visit, axis + 1, offset + (i - slab.box.start[axis]) * slab.strides[axis],
                   weight * span.weight(i));
    }
  }

  void average_row(float* out) const {
    const InterpolationKernels& kernels = interpolation_kernels();
    std::array<std::array<float, kRow + InterpolationKernels::kSlack>, 2> columns;
    // Only a lone cell has several slabs, so only its totals carry over.
    double sum = 0;
    double weight = 0;
    for_each_slab([&](const MutableView& slab) {
      const auto length = static_cast<size_t>(slab.box.size[last_]);
      for (auto& column : columns) std::fill_n(column.begin(), length + InterpolationKernels::kSlack, 0.0F);
      for_each_row(slab, [&](const std::byte* row, double own) {
        kernels.add_row({reinterpret_cast<const float*>(row), length}, static_cast<float>(own), columns[0].data(),
                        columns[1].data());
      });
      for (int64_t nth = 0; nth < cells_.size[last_]; ++nth) {
        if (nth > 0) sum = weight = 0;
        const Span span = span_of(nth).within(slab.box, last_);
        for (int64_t i = span.first(), end = span.end(); i < end; ++i) {
          sum += span.weight(i) * columns[0][i - slab.box.start[last_]];
          weight += span.weight(i) * columns[1][i - slab.box.start[last_]];
        }
        out[nth] = weight > 0 ? static_cast<float>(sum / weight) : kOutside;
      }
    });
  }

  template <typename T>
  void vote_row(Poll& poll, T* out) const {
    if (!is_resident()) {
      *out = count<T>(poll, span_of(0));
      return;
    }
    // Most cells lie within one label. There all rows are alike, and the first is even.
    const InterpolationKernels& kernels = interpolation_kernels();
    const auto length = static_cast<size_t>(stored_.size[last_]);
    std::array<T, kRow> marks;
    std::fill_n(marks.begin(), length, T{0});
    const T* model = nullptr;
    for_each_row(view_of(stored_), [&](const std::byte* row, double /*weight*/) {
      if (model == nullptr) model = reinterpret_cast<const T*>(row);
      kernels.mark_differences({reinterpret_cast<const uint8_t*>(row), length * sizeof(T)},
                               reinterpret_cast<const uint8_t*>(model), reinterpret_cast<uint8_t*>(marks.data()));
    });
    for (int64_t nth = 0; model != nullptr && nth < cells_.size[last_]; ++nth) {
      const Span span = span_of(nth);
      const int64_t first = span.first() - stored_.start[last_];
      T differences = 0;
      for (int64_t i = first, end = span.end() - stored_.start[last_]; i < end; ++i) {
        differences |= marks[i] | (model[i] ^ model[first]);
      }
      out[nth] = differences == 0 ? model[first] : count<T>(poll, span);
    }
  }

  // Labels that are too many for the poll are dealt into shares, and each share takes a pass.
  template <typename T>
  T count(Poll& poll, const Span& span) const {
    for (uint64_t shares = 1;; shares *= 4) {
      Winner winner;
      bool fits = true;
      for (uint64_t share = 0; fits && share < shares; ++share) {
        for_each_run<T>(span, [&](uint64_t label, double weight) {
          if (shares == 1 || (mix(label) >> 32U) % shares == share) fits = fits && poll.add(label, weight);
        });
        poll.close(winner);
      }
      if (fits) return static_cast<T>(winner.label);
    }
  }

  // Visits the cell's voxels, with those that follow one another and are equal taken together.
  template <typename T>
  void for_each_run(const Span& whole, FunctionRef<void(uint64_t label, double weight)> visit) const {
    Winner run;
    for_each_slab([&](const MutableView& slab) {
      const Span span = whole.within(slab.box, last_);
      const int64_t first = span.first();
      const int64_t end = span.end();
      for_each_row(slab, [&](const std::byte* row, double weight) {
        for (int64_t i = first; i < end; ++i) {
          const T label = reinterpret_cast<const T*>(row)[i - slab.box.start[last_]];
          if (label != run.label) visit(std::exchange(run.label, label), std::exchange(run.weight, 0));
          run.weight += weight * span.weight(i);
        }
      });
    });
    visit(run.label, run.weight);
  }

  const Reducer& reducer_;
  Box cells_;
  int last_;
  Box stored_;
  Coords slab_shape_;
  int64_t element_size_;
  std::byte* buffer_;
  Resampler::Load load_;
  std::array<double, kRow + 1> edges_;         // along the rows
  std::array<Span, kMaxSpatialRank> outer_{};  // of the present row of cells
};

Reducer::Reducer(const Footprint& stored, const Point& widths, int64_t capacity)
    : cells_(stored), readable_(stored.readable()), widths_(widths), capacity_(capacity) {
  StoredMap& map = cells_.map.emplace(stored.as_map());
  map.voxels = readable_;
  for (int axis = 0; axis < stored.rank() && !readable_.empty(); ++axis) {
    const double width = widths[axis];
    if (width == 1) continue;
    const auto in_cells = [&](double index) { return (index + 0.5 - first_edge_[axis]) / width - 0.5; };
    if (stored.is_oblique(axis)) {
      for (double& weight : map.matrix[axis]) weight /= width;
      map.offset[axis] = in_cells(map.offset[axis]);
    } else {
      const double step = width / stored.density(axis);
      // A step of 1 or 8 has to be exactly that, for a voxel to be the same in every window.
      const double exact = std::abs(snapped_edge(step) - step) < 1e-12 * step ? snapped_edge(step) : step;
      const double middle = middle_of_a_cell(stored, axis, exact);
      first_edge_[axis] = stored.in_store(axis, middle - exact / 2) + 0.5;
      map.matrix[axis][axis] = 1 / exact;
      map.offset[axis] = -middle / exact;
    }
    map.from[axis] = in_cells(map.from[axis]);
    map.to[axis] = in_cells(map.to[axis]);
    const auto near = [&](int64_t voxel) { return static_cast<int64_t>(std::floor(in_cells(real(voxel)))); };
    int64_t first = near(readable_.start[axis]) - 1;
    while (edge(axis, first + 1) == real(readable_.start[axis])) ++first;
    int64_t end = near(readable_.end(axis)) + 3;
    while (edge(axis, end - 1) == real(readable_.end(axis))) --end;
    map.voxels.start[axis] = first;
    map.voxels.size[axis] = end - first;
  }
}

double Reducer::edge(int axis, int64_t cell) const {
  return std::clamp(snapped_edge(first_edge_[axis] + real(cell) * widths_[axis]), real(readable_.start[axis]),
                    real(readable_.end(axis)));
}

Box Reducer::stored_box(const Box& cells) const {
  Box stored = cells;
  for (int axis = 0; axis < cells.rank(); ++axis) {
    const Span span{edge(axis, cells.start[axis]), edge(axis, cells.end(axis))};
    stored.start[axis] = span.first();
    stored.size[axis] = span.end() - span.first();
  }
  return stored;
}

void Reducer::for_each_chunk(const Box& cells, FunctionRef<void(const Box&)> visit) const {
  const int last = cells.rank() - 1;
  const Coords size = stored_box(cells).size;
  const int64_t voxels = checked_product(size);
  const bool is_long = std::max(size[last], cells.size[last]) > kRow;
  if (cells.size.product() == 1 || (voxels >= 0 && voxels <= capacity_ && !is_long)) return visit(cells);
  // Rows stay as long as they can, since each costs a read.
  int axis = is_long && cells.size[last] > 1 ? last : 0;
  while (cells.size[axis] == 1) ++axis;
  Box half = cells;
  half.size[axis] /= 2;
  for_each_chunk(half, visit);
  half.start[axis] += half.size[axis];
  half.size[axis] = cells.size[axis] - half.size[axis];
  for_each_chunk(half, visit);
}

void Reducer::average(const MutableView& cells, std::byte* buffer, Resampler::Load load) const {
  for_each_chunk(cells.box, [&](const Box& chunk) { Chunk(*this, chunk, sizeof(float), buffer, load).average(cells); });
}

void Reducer::vote(const MutableView& cells, int64_t element_size, std::byte* buffer, Resampler::Load load) const {
  constexpr std::array kBySize{&Chunk::vote<uint8_t>, &Chunk::vote<uint16_t>, &Chunk::vote<uint32_t>,
                               &Chunk::vote<uint64_t>};
  const auto vote_chunk = kBySize.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  for_each_chunk(cells.box,
                 [&](const Box& chunk) { (Chunk(*this, chunk, element_size, buffer, load).*vote_chunk)(cells); });
}

}  // namespace patchfeed
