#pragma once

#include <memory>
#include <span>

#include "patchfeed/v1/feed.pb.h"

namespace patchfeed {

// The client's end of one stream. One thread may read while another writes. False means that the stream has ended.
class Peer {
 public:
  virtual ~Peer() = default;
  virtual bool read(v1::StreamRequest& request) = 0;
  virtual bool write(const v1::StreamResponse& response) = 0;
  // Sends a data response without copying; `owner` is held until the bytes are no longer needed.
  virtual bool write_data(std::span<const std::byte> bytes, std::shared_ptr<const void> owner) = 0;
  virtual bool gone() = 0;
  [[nodiscard]] virtual bool over_tcp() const = 0;
};

}  // namespace patchfeed
