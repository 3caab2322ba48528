#pragma once

#include "base/budget.h"
#include "catalog/lattice.h"
#include "catalog/source.h"

namespace patchfeed {

// Takes the first rank and the length of a run.
using RunSink = FunctionRef<void(int64_t, int64_t)>;

// Gives `visit` each maximal run of lattice points on which the one-channel `mask` is
// not zero, in order. Uses Volume::kPrepareBytes, and more from `budget` where that spares decoding chunks twice.
void scan_mask(const SourceArray& mask, const Lattice& lattice, Budget& budget, Heartbeat heartbeat, RunSink visit);

}  // namespace patchfeed
