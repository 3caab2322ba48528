#pragma once

#include <string>
#include <vector>

#include "base/function_ref.h"
#include "stitch/window_tally.h"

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

  [[nodiscard]] WindowTally& tally() { return tally_; }
  [[nodiscard]] const WindowTally& tally() const { return tally_; }
  // The rank of the window at which a tile is next blended or written, after the claimed one with this number.
  [[nodiscard]] int64_t next_use(const Coords& tile_start, const Coords& number) const;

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

  void schedule_axis(int axis);
  static void for_each_due(const Schedule& schedule, const Coords& window, FunctionRef<void(const Coords&)> visit);

  const StitchPlan& plan_;
  Box written_;
  Coords piece_;
  WindowTally tally_;
  Box windows_;  // as the tally's
  Coords tile_;
  Coords reach_;  // the most windows that a piece needs before its last
  Schedule pieces_;
  Schedule tiles_;
  std::vector<std::vector<int64_t>> last_windows_;  // by axis and tile: the number of the last that it waits for
  SweepProgress progress_;
  int64_t passed_;  // the windows before this one have been advanced over
};

}  // namespace patchfeed
