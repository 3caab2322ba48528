#pragma once

#include <span>

#include "base/crew.h"
#include "kernels/cover.h"
#include "kernels/warp.h"

namespace patchfeed {

class Displacement;

// Makes one channel of a field straight from a volume's stored voxels, under any Footprint. It works a tile of output
// at a time, each from the block of voxels that the tile needs, so its memory does not depend on the warp.
class Resampler {
 public:
  struct Workspace {
    std::byte* block = nullptr;  // of block_elements()
    std::span<float> controls;   // for Displacement
    Claims* tiles = nullptr;     // if set, only the tiles that it grants are made
    Cover* cover = nullptr;      // if set, it says during each Load which of the voxels will be used
  };
  // Fills the dense view with the stored voxels of its box. Only a cubic one's goes beyond Footprint::readable(), where
  // it is to be mirrored.
  using Load = FunctionRef<void(const MutableView&)>;
  enum class Order { kLinear, kCubic };

  static constexpr int64_t kMaxCapacity = (int64_t{1} << 24) - 1;
  // The voxels that a cubic block has on each side, beyond a linear one's.
  static constexpr int64_t kCubicMargin = 9;
  static int64_t block_elements(int64_t capacity, Order order) {
    return order == Order::kCubic ? 3 * (capacity + 4) : capacity + kBlockSlack;
  }

  // `footprint` is borrowed. `capacity`, the most voxels in a block, decides the tiles and with them the last bits of
  // the results, so it must follow from the spec and the data alone.
  Resampler(const Footprint& footprint, int64_t capacity, Order order = Order::kLinear);

  // If each output is a stored voxel of its own, as under flips and quarter turns: `target` with its axes turned so
  // that it lies in the volume, ready for a Placement.
  [[nodiscard]] std::optional<MutableView> as_window(const MutableView& target) const;

  // `target` is the whole of Footprint::size, and its last axis is dense. Floats, with NaN for what is outside.
  void interpolate(const MutableView& target, const Workspace& workspace, Load load) const;
  // The nearest voxel's element, or `fill`.
  void pick(const MutableView& target, int64_t element_size, uint64_t fill, const Workspace& workspace,
            Load load) const;
  // The element whose voxels would have the most weight in a linear interpolation; of equals, the highest bits.
  void vote(const MutableView& target, int64_t element_size, uint64_t fill, const Workspace& workspace,
            Load load) const;

  // The blocks that those three load, or a voxel more.
  void for_each_block(FunctionRef<void(const Box&)> visit) const;

 private:
  // One axis of the volume, on which output j lies at origin + slope . j of the stream's voxels.
  struct Axis {
    double origin = 0;
    Point slope{};
    int follows = -1;      // the one output axis that it depends on, if it is that simple
    bool between = false;  // outputs may lie between stored voxels
    double reach = 0;      // the most that the elastic warp adds
    bool oblique = false;
    double from = 0;  // what is inside, half-open
    double to = 0;
    double low = 0;  // where padding begins
    double high = 0;
  };
  struct Tile {
    Box outputs;
    Box block;   // empty if all outputs are outside
    Box loaded;  // with the margins that a spline needs
  };
  struct Range {
    double low = 0;
    double high = 0;
  };
  using Shifts = std::array<std::array<float, Taps::kLength + Taps::kLanes>, kMaxSpatialRank>;
  // What a simple axis gives one output.
  struct Tap {
    int64_t corner = 0;
    int64_t nearest = 0;
    float fraction = 0;
    bool outside = false;
  };
  static constexpr int kRowsAtOnce = 128;
  // What the rows of a tile share.
  struct Course;
  using RowSink = FunctionRef<void(const Taps*, const BlendAxes&, std::byte* row, int length)>;

  void follow_warp(int number);
  void find_bounds(int number);
  [[nodiscard]] double position(int axis, const Coords& output) const;
  [[nodiscard]] double padded(int axis, double position) const;
  // These two hold for an oblique axis too, and leave out padding and the elastic warp.
  [[nodiscard]] double stored_position(int axis, const Coords& output) const;
  [[nodiscard]] double stored_slope(int axis, int from) const;
  [[nodiscard]] Range range_of(int axis, const Box& outputs) const;
  [[nodiscard]] Range padded_range(int axis, const Range& range) const;
  [[nodiscard]] Range oblique_range(int axis, const Box& outputs) const;
  [[nodiscard]] Box block_of(const Box& outputs) const;
  [[nodiscard]] bool blends(int axis, const Box& block) const { return axes_[axis].between && block.size[axis] > 1; }
  [[nodiscard]] Tile tile_of(const Box& outputs) const;
  void split(const Box& outputs, FunctionRef<void(const Tile&)> visit) const;
  [[nodiscard]] Tap tap(int axis, const Coords& output, const Box& block) const;
  [[nodiscard]] Walk walk(int axis, const Tile& tile) const;
  [[nodiscard]] BlendAxes blend_of(const Tile& tile) const;
  [[nodiscard]] Cover cover_of(const Tile& tile) const;
  void tap_rows(const Tile& tile, Taps& base, Taps& taps) const;
  [[nodiscard]] bool is_plain_row(const Box& row) const;
  void trace_oblique_row(const Box& row, const Box& block, Shifts& shifts) const;
  void aim_oblique(std::span<Walk> walks, const Box& row, const Box& block, Shifts& shifts) const;
  void aim(Course& course, const Box& row) const;
  void run_plane(Course& course, const Box& plane, const MutableView& target, RowSink sink) const;
  void run_tile(const Tile& tile, const MutableView& target, Displacement* displacement, FloatKernels::Locate locate,
                RowSink sink) const;
  void interpolate_cubic(const MutableView& target, const Workspace& workspace, Load load) const;
  // `sink` gets no taps for a row that is all outside.
  void run(const MutableView& target, const Workspace& workspace, FunctionRef<void(const Tile&)> load,
           FloatKernels::Locate locate, RowSink sink) const;

  const Footprint& footprint_;
  int64_t capacity_;
  Order order_;
  Box readable_;
  bool has_oblique_ = false;
  std::array<Axis, kMaxSpatialRank> axes_;
};

}  // namespace patchfeed
