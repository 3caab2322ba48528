#pragma once

#include <memory>

#include "base/parallel.h"
#include "formats/writing/array_writer.h"
#include "stitch/canvas.h"
#include "stitch/missing_voxels.h"

namespace patchfeed {

struct RenderSpec {
  std::string name;
  bool argmax = false;
  DType dtype = DType::kFloat32;
  bool overwrite = false;
  ZarrRun* run = nullptr;  // if it is written in place
};

// Writes pieces of a canvas on the source's grid. The canvas and the plan must outlive it.
class Renderer {
 public:
  // Opens the output.
  Renderer(Canvas& canvas, const StitchPlan& plan, const RenderSpec& spec, Heartbeat heartbeat);

  // What this rank writes, on the source's axes, and the size of the pieces that it is cut into.
  [[nodiscard]] Box written() const;
  [[nodiscard]] Coords piece() const;
  // Throws kData for a label that the dtype cannot hold.
  void write(const Box& piece, Heartbeat heartbeat);
  void finish() { writer_->finish(); }

 private:
  template <typename Value>
  class Piece;

  Canvas& canvas_;
  const StitchPlan& plan_;
  bool argmax_;
  bool has_channels_;
  bool is_zarr_;
  OutputSpec output_;
  std::unique_ptr<MissingVoxels> missing_;  // null unless the output marks them
  std::unique_ptr<ArrayWriter> writer_;
};

}  // namespace patchfeed
