#pragma once

#include "base/view.h"
#include "kernels/converter.h"

namespace patchfeed {

// What lies outside a volume, as numpy.pad has it.
enum class Pad { kConstant, kEdge, kReflect };

// Fills one window of output from the pieces of a volume, however far the window hangs over the volume's edges.
class Placement {
 public:
  // `target.box` is the window, in the coordinates of a volume of `shape`.
  Placement(const MutableView& target, const Coords& shape, Pad pad) : Placement(target, Box::whole(shape), pad) {}
  // The same, where only the voxels in `volume` count.
  Placement(const MutableView& target, const Box& volume, Pad pad);

  // The voxels that the window draws on. May be empty.
  [[nodiscard]] const Box& needed() const { return needed_; }

  // Writes the part that no voxel does, which only constant padding has.
  void fill_outside(DType dtype, long double value) const;
  // Writes the rest, under constant padding.
  void fill_inside(DType dtype, long double value) const;
  // Writes every output that `piece` determines. False as for Converter::copy.
  [[nodiscard]] bool place(const View& piece, const Converter& converter) const;
  // The same with anything that copies like one.
  using Copy = FunctionRef<bool(const View&, const MutableView&)>;
  [[nodiscard]] bool place_with(const View& piece, Copy copy) const;

 private:
  bool place_runs(int axis, const View& source, const MutableView& target, Copy copy) const;

  MutableView target_;
  Box volume_;
  Pad pad_;
  Box needed_;
};

}  // namespace patchfeed
