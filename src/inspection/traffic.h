#pragma once

#include <optional>

#include "cache/storage.h"
#include "recipe/job.h"

namespace patchfeed {

// What the samples of one epoch fetch from URLs, over all ranks. Headers and indexes are left out.
struct Traffic {
  struct Amount {
    double requests = 0;
    double bytes = 0;
  };
  Amount uncached;  // if no sample finds what another fetched
  Amount cached;    // in the first epoch, if the caches hold everything
};

// An estimate from a few of the epoch's `samples`, whose chunks it fetches. Nothing if the job reads no URL.
std::optional<Traffic> estimate_traffic(Storage& storage, const Job& job, int64_t samples, Reporter& reporter);

// Of the array as decoded. Edge chunks count whole.
int64_t bytes_in_chunks(const ArrayInfo& info);

}  // namespace patchfeed
