#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "patchfeed/loader.h"
#include "patchfeed/stitch_options.h"

namespace patchfeed {

class GridStitcher;

// Turns predictions on one epoch of a grid stream back into volumes, each on its source's own grid. Link patchfeed::io.
//
//   patchfeed::Stitcher stitcher(loader, "out/{id}.nii.gz", {.reduce = "argmax"});
//   for (const patchfeed::Batch& batch : loader) stitcher.add(batch, predict(batch["image"]));
//   stitcher.finish();
//
// Use it from one thread at a time. Every fault is a patchfeed::Error. A forked child cannot use it, and may drop it.
class PATCHFEED_API Stitcher {
 public:
  // The extension of `out` chooses the format. The loader is not kept. Throws for a stream that cannot be put back
  // together, and for an output that cannot be written.
  Stitcher(const Loader& loader, const std::string& out, const StitchOptions& options = {});
  Stitcher(Stitcher&& other) noexcept;
  Stitcher& operator=(Stitcher&& other) noexcept;
  ~Stitcher();

  // Under StitchOptions::resume, the step of the epoch at which the loop can start: `loader.seek(0, first_step())`.
  // Earlier batches are passed over if they are added.
  [[nodiscard]] std::int64_t first_step() const;
  // Copies the prediction. Other threads then undo the windows' flips and quarter turns, blend them, and write each
  // chunk that is complete. Invalid rows are skipped. The batch may be on a GPU. A NaN is an error, and then no row is
  // added. What fails on those threads is thrown by a later call, once that has added its own batch.
  // A prediction on a GPU is read after the work that the cudaStream_t `stream` has now, or if none is given, after all
  // work on that GPU.
  void add(const Batch& batch, const Prediction& prediction, std::optional<void*> stream = std::nullopt);
  // Waits until every subject whose windows have all been added is written. So does the epoch's last add().
  void flush();
  // Returns the outputs' names. Throws ErrorCode::kUsage if any subject has voxels uncovered.
  std::vector<std::string> finish();

 private:
  std::unique_ptr<GridStitcher> impl_;
};

}  // namespace patchfeed
