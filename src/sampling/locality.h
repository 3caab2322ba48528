#pragma once

#include <optional>

#include "base/digest.h"
#include "catalog/lattice.h"
#include "sampling/sampler_spec.h"

// The arithmetic of `locality`, as docs/order.md defines it. The epoch is laid out as a tour, subject after subject
// and block after block; the tour is cut into `window` lanes, and successive samples come from successive lanes.
namespace patchfeed {

int64_t place_in_tour(int64_t index, int64_t samples, int64_t window);

// The subject, as a number below `subjects`, at this stop of the epoch's tour.
int64_t subject_at_stop(uint64_t seed, int64_t epoch, int64_t subjects, int64_t stop);

// A subject's turn, for a sampler that visits `subjects` evenly.
struct Visit {
  int64_t subject = 0;  // below `subjects`
  int64_t nth = 0;      // of its `count` samples in this epoch; both are set only with locality
  int64_t count = 0;
};
Visit even_visit(const SamplerSpec& spec, uint64_t seed, int64_t subjects, int64_t epoch, int64_t index);

// The block that holds the `nth` point of the subject's tour, and that point's number within it.
struct BlockPoint {
  Lattice block;
  int64_t first = 0;  // points in the blocks before it, in C order
  int64_t nth = 0;
};
BlockPoint find_in_blocks(const Lattice& lattice, const Coords& block_voxels, uint64_t seed, int64_t epoch,
                          int64_t subject, int64_t nth);

// `digest`, with the locality if there is one.
Digest with_locality(Digest digest, const std::optional<Locality>& locality);

}  // namespace patchfeed
