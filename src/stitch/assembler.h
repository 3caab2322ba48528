#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>

#include "formats/zarr/writer/zarr_run.h"
#include "patchfeed/stitch_options.h"
#include "stitch/render.h"
#include "stitch/sweep.h"

namespace patchfeed {

// Blends windows into their subjects' canvases, and writes the outputs. One thread at a time, except as noted.
class Assembler {
 public:
  // `plans` are the loader's, one for each subject.
  Assembler(const std::vector<std::string>& plans, std::string out, const StitchOptions& options);
  Assembler(const Assembler&) = delete;
  Assembler& operator=(const Assembler&) = delete;

  // The calls up to settle() may be made while another thread adds.
  [[nodiscard]] const std::vector<StitchPlan>& plans() const { return plans_; }
  [[nodiscard]] int64_t memory() const { return memory_.limit; }
  // Under `resume`, the first step of the epoch that has a window which is still needed, or else its last.
  [[nodiscard]] int64_t first_step() const { return first_step_; }
  // How far an earlier attempt came. Nothing if it finished the subject.
  [[nodiscard]] const std::optional<SweepProgress>& resumed(size_t subject) const { return resumed_[subject]; }
  // Empty unless the format loses some of a source's place.
  [[nodiscard]] const std::string& warning() const { return warning_; }
  // Returns the prediction's channels. The first fixes them and the dtype, and another that differs throws kUsage.
  int64_t settle(const Prediction& prediction, int64_t rows);

  // `index` is the batch's, or negative. If the window is blended but writing fails, the next call tries again. If it
  // cannot be blended, every later call for its subject throws the same, and so does finish().
  void add(size_t subject, const PredictedWindow& window, int64_t index, Heartbeat heartbeat);
  // Records how far the outputs that are written in place are.
  void save_progress();
  std::vector<std::string> finish(Heartbeat heartbeat);
  // Drops the windows and the files of unfinished subjects, as the destructor would.
  void abandon();

 private:
  // What the first prediction settles.
  struct Settled {
    CanvasSpec canvas;
    DType output;
  };
  // A subject whose output is being written.
  struct Open {
    Open(const StitchPlan& plan, const CanvasSpec& spec, TileMemory& memory, const RenderSpec& output,
         Heartbeat heartbeat);
    Canvas canvas;
    Renderer renderer;
    Sweep sweep;
    bool has_unsaved_pieces = false;
  };
  void check_output(size_t subject);
  void join_runs();
  ZarrRun& run_of(size_t subject);
  Open& opened(size_t subject, Heartbeat heartbeat);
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
  TileMemory memory_;
  std::optional<Settled> settled_;
  std::map<size_t, std::unique_ptr<ZarrRun>> runs_;  // of the outputs that are written in place
  std::map<size_t, Open> open_;
  enum class State : char { kUnwritten, kWritten, kWrittenBefore };
  std::vector<State> states_;
  std::map<size_t, std::exception_ptr> failures_;  // of the subjects that have lost a window
  std::vector<std::optional<SweepProgress>> resumed_;
  std::string warning_;
  int64_t first_step_ = 0;
};

}  // namespace patchfeed
