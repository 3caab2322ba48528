#pragma once

#include "catalog/mask_scan.h"
#include "catalog/target_reader.h"

namespace patchfeed {

// Some windows of one size, each of which touches the subject's sampled box.
struct Windows {
  Box starts;
  Coords size;  // of fewer than 2^32 voxels
  Box hole;     // the starts that are left out; of rank 0 for none
};

// Gives `visit`, in order, each maximal run of windows that hold at least `least` voxels which count. They rank in C
// order of their starts. `targets` reads bytes. It is one pass, whatever the size of a window.
void scan_windows(const TargetReader& targets, const Subject& subject, const Windows& windows, int64_t least,
                  Budget& budget, Advance advance, RunSink visit);

// The memory that it needs beyond what TargetReader::scan takes, which the caller reserves.
int64_t window_scan_bytes(const Box& sampled, const Windows& windows);

}  // namespace patchfeed
