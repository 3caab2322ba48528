#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace patchfeed {

// Costs are in bytes times the turns for which they are held.
struct CutoutCosts {
  struct Read {
    int64_t wait = 0;   // in turns from now
    int64_t bytes = 0;  // of its cutout
    bool is_firm = false;
  };

  int64_t chunk_bytes = 0;
  double decoding = 0;          // what it is worth to spare one decoding
  std::span<const Read> reads;  // in order, at most kMostReads
  int64_t unknown_wait = 0;     // a guess, for the first read after those

  static constexpr size_t kMostReads = 24;
};

// What a decoding is worth to a cache of which this share is free of what turns name. It falls steeply as the cache
// fills, which keeps it nearly full.
double worth_of_decoding(int64_t cache_bytes, double turns_for_a_read, double free_share);

// What reading and decoding a chunk takes, beside a usual one of its size. A label's packs well, and takes little.
// `stored_bytes` is 0 if unknown.
double effort_of(int64_t chunk_bytes, int64_t stored_bytes);

// For a chunk that is at hand: how many of its next reads to keep the cutouts of, before it is dropped. Nothing if it
// is cheaper to keep it whole until the next read.
std::optional<size_t> cutouts_to_keep(const CutoutCosts& costs);

}  // namespace patchfeed
