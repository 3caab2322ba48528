#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "base/stitch_plan.h"

namespace patchfeed {

// How far a sweep is, in windows' ranks.
struct SweepProgress {
  // Of a note that to_text() wrote; all 0 for any other.
  static SweepProgress parse(const std::string& note);
  [[nodiscard]] std::string to_text() const;

  int64_t next = 0;     // every piece whose last window comes before this one is written
  int64_t restart = 0;  // no other piece needs a window before this one
  int64_t skipped = 0;  // the stream's samples before that one, of this subject
  int64_t samples = 0;  // all of them, which a changed mask would change
};

// Follows one rank's windows of a subject, which are ranked in C order, and tells which pieces of the output they
// have completed. They may come in any order, but pieces complete in this one.
class Sweep {
 public:
  // `plan` must outlive it. `written`, on the source's axes, is cut into pieces of `piece`. The owned box is cut into
  // the canvas's tiles of `tile`.
  Sweep(const StitchPlan& plan, const Box& written, const Coords& piece, const Coords& tile,
        const SweepProgress& resumed);

  // Returns the window's number on each axis, or nothing if only an earlier attempt needed it. `index` is the batch's,
  // or negative. Throws kUsage if no window lies there, or this view of it was claimed before.
  std::optional<Coords> claim(const Box& window, int64_t view, int64_t index);
  [[nodiscard]] int64_t claimed() const { return claimed_; }

  // Hands over the pieces whose windows are now all in, and the starts of the tiles that no other piece needs. Returns
  // whether there was a piece. After a throw, the next call goes on with the same window's pieces.
  bool advance(FunctionRef<void(const Box&)> write, FunctionRef<void(const Coords&)> discard);
  [[nodiscard]] SweepProgress progress();

 private:
  // On each of the stream's axes: the starts of pieces or tiles, sorted by the last window that they wait for.
  struct Waiting {
    int64_t window = 0;
    int64_t start = 0;
    auto operator<=>(const Waiting&) const = default;
  };
  using Schedule = std::vector<std::vector<Waiting>>;

  void schedule_axis(int axis, int64_t tile);
  static void for_each_due(const Schedule& schedule, const Coords& window, FunctionRef<void(const Coords&)> visit);
  [[nodiscard]] int64_t views_seen(int64_t rank) const;
  [[nodiscard]] int64_t nth_of(int64_t index) const;

  const StitchPlan& plan_;
  Box written_;
  Coords piece_;
  Box windows_;   // the numbers of those that touch the owned box
  Coords reach_;  // the most windows that a piece needs before its last
  Schedule pieces_;
  Schedule tiles_;
  std::vector<bool> seen_;
  SweepProgress progress_;
  int64_t first_;                    // the rank at which this attempt began
  int64_t passed_;                   // the windows before this one have been advanced over
  int64_t claimed_;                  // with those that were skipped
  int64_t in_order_;                 // samples that came with none missing before them
  int64_t settled_ = 0;              // so a window before this one that has not come is left out by the mask
  std::vector<int64_t> run_starts_;  // the samples before each of the plan's runs of places
};

}  // namespace patchfeed
