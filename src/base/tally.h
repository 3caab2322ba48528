#pragma once

#include <cstdint>

namespace patchfeed {

// What one thread has done. The code that does the work counts it; whoever gives the work clears and reads it.
struct Tally {
  double decode_seconds = 0;  // of processor time
  int64_t chunks_from_memory = 0;
  int64_t chunks_from_disk_cache = 0;
  int64_t chunks_decoded = 0;

  void operator+=(const Tally& more) {
    decode_seconds += more.decode_seconds;
    chunks_from_memory += more.chunks_from_memory;
    chunks_from_disk_cache += more.chunks_from_disk_cache;
    chunks_decoded += more.chunks_decoded;
  }
};
Tally& thread_tally();

// A system call: too slow for each row, and nothing beside a chunk.
double thread_cpu_seconds();
double steady_seconds();

}  // namespace patchfeed
