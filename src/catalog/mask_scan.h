#pragma once

#include "base/budget.h"
#include "catalog/lattice.h"
#include "catalog/pass_progress.h"
#include "catalog/source.h"

namespace patchfeed {

// Takes the first rank and the length of a run.
using RunSink = FunctionRef<void(int64_t, int64_t)>;

// Gives `visit` each maximal run of lattice points on which the one-channel `mask` is
// not zero, in order. Uses Volume::kPrepareBytes, and more from `budget` where that spares decoding chunks twice.
// It leaves out the points whose indices lie in `hole`.
void scan_mask(const SourceArray& mask, const Lattice& lattice, Budget& budget, Advance advance, RunSink visit,
               const Box& hole = {});

// Whether each of its voxels is a box of so many of the stream's that it is better scanned on its own grid.
bool is_coarse(const SourceArray& mask);
// For such a mask: visits the part of the stream's `voxels` under each run of its own that is not zero, along its last
// axis, in its C order.
void scan_coarse_mask(const SourceArray& mask, const Box& voxels, Budget& budget, Advance advance,
                      FunctionRef<void(const Box&)> visit);

}  // namespace patchfeed
