#pragma once

#include <optional>
#include <string>

#include "cache/reader.h"
#include "cache/storage.h"
#include "engine/workers.h"
#include "server/activity.h"
#include "server/ring_exchange.h"

namespace patchfeed {

// What all streams share.
struct Resources {
  Storage& storage;
  Workers& workers;
  RingExchange& rings;
  Activity& activity;
  std::optional<IoMode> io;  // none: each stream chooses
  int64_t base_bytes = 0;
  std::string instance;
};

// Thread-safe.
v1::Status status_of(const Resources& resources, bool details);

}  // namespace patchfeed
