#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "formats/zarr/writer/zarr_run.h"
#include "patchfeed/stitch_options.h"
#include "stitch/render.h"
#include "stitch/sweep.h"

namespace patchfeed {

// The Stitcher of both languages, apart from their loaders and batches. One thread at a time.
class GridStitcher {
 public:
  // `plans` are the loader's, one for each subject.
  GridStitcher(const std::vector<std::string>& plans, std::string out, const StitchOptions& options);
  GridStitcher(const GridStitcher&) = delete;
  GridStitcher& operator=(const GridStitcher&) = delete;

  // A batch's built-in tensors, in host memory. The last two may be empty unless undoes_turns(), but under a
  // mask only `index` tells that a chunk is complete before the subject is.
  struct Rows {
    std::span<const int64_t> subject;
    std::span<const int64_t> center;
    std::span<const bool> valid;
    std::span<const int64_t> index;
    std::span<const int64_t> window_axes;
  };
  [[nodiscard]] bool undoes_turns() const { return plans_[0].tells_axes; }
  // Under `resume`, the first step of the epoch that has a window which is still needed, or else its last.
  [[nodiscard]] int64_t first_step() const { return first_step_; }
  // Throws kData for a NaN before it has added any row.
  void add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat);
  std::vector<std::string> finish(Heartbeat heartbeat);
  // Drops the windows and the files of unfinished subjects, as the destructor would.
  void abandon() { open_.clear(); }

 private:
  // What the first prediction settles.
  struct Settled {
    CanvasSpec canvas;
    DType output;
  };
  // A subject whose output is being written.
  struct Open {
    Open(const StitchPlan& plan, const CanvasSpec& spec, int64_t memory, const RenderSpec& output, Heartbeat heartbeat);
    Canvas canvas;
    Renderer renderer;
    Sweep sweep;
    bool has_unsaved_pieces = false;
  };
  void check_output(size_t subject);
  void join_runs();
  ZarrRun& run_of(size_t subject);
  void check_rows(const Rows& rows) const;
  void settle(const Prediction& prediction, int64_t rows);
  Open& opened(size_t subject, Heartbeat heartbeat);
  void add_window(size_t subject, const PredictedWindow& window, int64_t index, Heartbeat heartbeat);
  void advance(size_t subject, Heartbeat heartbeat);
  [[nodiscard]] int64_t claimed(size_t subject) const;
  void write_if_covered(size_t subject, Heartbeat heartbeat);
  [[nodiscard]] std::string name_for(const StitchPlan& plan) const;

  std::vector<StitchPlan> plans_;
  std::string out_;
  std::optional<Blend> blend_;
  std::optional<DType> dtype_;
  bool argmax_;
  StitchOptions options_;
  int64_t memory_;
  std::optional<Settled> settled_;
  std::map<size_t, std::unique_ptr<ZarrRun>> runs_;  // of the outputs that are written in place
  std::map<size_t, Open> open_;
  enum class State : char { kUnwritten, kWritten, kWrittenBefore };
  std::vector<State> states_;
  int64_t first_step_ = 0;
};

}  // namespace patchfeed
