#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/parallel.h"
#include "patchfeed/stitch_options.h"

namespace patchfeed {

// The Stitcher of both languages, apart from their loaders and batches. It checks and copies on the caller's thread,
// and blends and writes on its own. One caller at a time. In a forked child it refuses to work, and cleans nothing up.
class GridStitcher {
 public:
  // `plans` are the loader's, one for each subject.
  GridStitcher(const std::vector<std::string>& plans, std::string out, const StitchOptions& options);
  GridStitcher(const GridStitcher&) = delete;
  GridStitcher& operator=(const GridStitcher&) = delete;
  // Waits for the batches that were added.
  ~GridStitcher();

  // A batch's built-in tensors, in host memory. The last two may be empty unless undoes_turns(), but under a
  // mask only `index` tells that a chunk is complete before the subject is.
  struct Rows {
    std::span<const int64_t> subject;
    std::span<const int64_t> center;
    std::span<const bool> valid;
    std::span<const int64_t> index;
    std::span<const int64_t> window_axes;
  };
  [[nodiscard]] bool undoes_turns() const;
  // Under `resume`, the first step of the epoch that has a window which is still needed, or else its last.
  [[nodiscard]] int64_t first_step() const;
  // Empty unless the format loses some of a source's place.
  [[nodiscard]] const std::string& warning() const;

  // Throws kData for a NaN before it has added any row. After it has added them, it throws what has failed meanwhile.
  // It waits only for room in its queue, and with the epoch's last window as flush() does.
  void add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat);
  // Waits until all that was added is blended, and every complete chunk written. Throws what has failed meanwhile.
  void flush(Heartbeat heartbeat);
  std::vector<std::string> finish(Heartbeat heartbeat);
  // Waits likewise, and then drops the windows and the files of unfinished subjects.
  void abandon(Heartbeat heartbeat);

 private:
  class Intake;
  // Throws kUsage in a forked child.
  [[nodiscard]] Intake& intake() const;
  [[nodiscard]] bool is_forked() const;

  std::unique_ptr<Intake> intake_;
  int process_;
};

}  // namespace patchfeed
