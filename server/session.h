#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>

#include "patchfeed/v1/feed.pb.h"
#include "pipeline/workers.h"
#include "server/ring_exchange.h"
#include "storage/reader.h"
#include "storage/storage.h"

namespace patchfeed {

// What all streams share.
struct Resources {
  Storage& storage;
  Workers& workers;
  RingExchange& rings;
  std::optional<IoMode> io;  // none: each stream chooses
  std::atomic<int> streams = 0;
};

// The client's end of one stream. One thread may read while another writes. False means that the stream has ended.
class Peer {
 public:
  virtual ~Peer() = default;
  virtual bool read(v1::StreamRequest& request) = 0;
  virtual bool write(const v1::StreamResponse& response) = 0;
  // Sends a data response without copying; `owner` is held until the bytes are no longer needed.
  virtual bool write_data(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) = 0;
  virtual bool gone() = 0;
};

// Runs one stream to its end. Throws what the client should be told.
void serve_stream(Resources& resources, Peer& peer);

}  // namespace patchfeed
