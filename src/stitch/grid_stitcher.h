#pragma once

#include <map>
#include <optional>
#include <span>

#include "patchfeed/stitch_options.h"
#include "stitch/render.h"
#include "stitch/shared_zarr.h"

namespace patchfeed {

// The Stitcher of both languages, apart from their loaders and batches. One thread at a time.
class GridStitcher {
 public:
  // `plans` are the loader's, one for each subject.
  GridStitcher(const std::vector<std::string>& plans, std::string out, const StitchOptions& options);
  GridStitcher(const GridStitcher&) = delete;
  GridStitcher& operator=(const GridStitcher&) = delete;

  // A batch's built-in tensors, in host memory. The last two may be empty unless undoes_turns().
  struct Rows {
    std::span<const int64_t> subject;
    std::span<const int64_t> center;
    std::span<const bool> valid;
    std::span<const int64_t> index;
    std::span<const int64_t> window_axes;
  };
  [[nodiscard]] bool undoes_turns() const { return plans_[0].tells_axes; }
  // Throws kData for a NaN before it has added any row.
  void add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat);
  std::vector<std::string> finish(Heartbeat heartbeat);

 private:
  // What the first prediction settles.
  struct Settled {
    CanvasSpec canvas;
    DType output;
  };
  void check_output(const StitchPlan& plan) const;
  void join_shared_outputs(const StitchOptions& options);
  void check_rows(const Rows& rows) const;
  void settle(const Prediction& prediction, int64_t rows);
  Canvas& canvas_of(size_t subject);
  void write(size_t subject, Heartbeat heartbeat);
  void write_if_covered(size_t subject, Heartbeat heartbeat);
  [[nodiscard]] std::string name_for(const StitchPlan& plan) const;

  std::vector<StitchPlan> plans_;
  std::string out_;
  std::optional<Blend> blend_;
  std::optional<DType> dtype_;
  bool argmax_;
  bool overwrite_;
  int64_t memory_;
  std::optional<Settled> settled_;
  std::map<size_t, Canvas> open_;
  std::map<size_t, SharedZarr> shared_;
  std::vector<bool> written_;
};

}  // namespace patchfeed
