#pragma once

#include <memory>
#include <span>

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
  class Part;

  // Coordinates on the source's axes, with these for the channel and for axes of length 1, where the output has them.
  [[nodiscard]] Coords on_output(int64_t channel, int64_t flat, const Coords& spatial) const;
  // `valid` is empty if that is unknown.
  void write_channel(const Box& piece, int64_t channel, std::span<const std::byte> valid, int threads) const;

  Canvas& canvas_;
  const StitchPlan& plan_;
  bool argmax_;
  bool has_channels_;
  bool is_zarr_;
  Coords flat_axes_;  // of the plan's, those that the output has
  WriterSpec output_;
  std::unique_ptr<MissingVoxels> missing_;  // null unless the output marks them
  std::unique_ptr<ArrayWriter> writer_;
};

}  // namespace patchfeed
