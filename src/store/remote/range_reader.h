#pragma once

#include <optional>
#include <string>

#include "store/object_store.h"
#include "store/remote/http_message.h"

namespace patchfeed::remote {

// Checks the responses to the requests for one range, and hands on only bytes that are what was asked for.
class RangeReader {
 public:
  // Thrown by take() for a page that a web server made up, as it does for a folder.
  struct IsPage {};

  RangeReader(const std::string& url, int64_t offset, int64_t size, ObjectStore::Sink sink)
      : url_(url), offset_(offset), end_(offset + size), sink_(sink) {}

  // The Range header for what is still missing.
  [[nodiscard]] std::string range() const;
  // A piece of a successful response's body. Throws kData.
  void take(const Response& response, int64_t at, std::span<const std::byte> bytes);
  // Called when a response has ended. Nothing if the server sent only a part of the range.
  std::optional<ObjectStatus> finish(const Response& response);

 private:
  void check(const Response& response);

  const std::string& url_;
  int64_t offset_;
  const int64_t end_;
  ObjectStore::Sink sink_;
  std::optional<ObjectStatus> status_;
  int64_t reached_ = 0;
};

}  // namespace patchfeed::remote
