#include "store/remote/range_reader.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/url.h"

namespace patchfeed::remote {
namespace {

// The number that follows `mark`, or -1.
int64_t number_after(std::string_view text, std::string_view mark) {
  const size_t at = text.find(mark);
  int64_t number = -1;
  if (at != std::string_view::npos) std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number);
  return number;
}

}  // namespace

std::string RangeReader::range() const { return fmt::format("bytes={}-{}", offset_, end_ - 1); }

void RangeReader::check(const Response& response) {
  const bool is_part = response.status == 206;
  if (!is_part && !is_bucket_url(url_) && response.header("content-type").starts_with("text/html")) throw IsPage();
  const std::string range = response.header("content-range");
  ObjectStatus status{FileStatus::Kind::kFile,
                      is_part ? number_after(range, "/") : number_after(response.header("content-length"), ""),
                      response.header("etag")};
  if (status.etag.empty()) status.etag = response.header("last-modified");
  if (status.size < 0) {
    fail(ErrorCode::kData, "{}: the server does not say how long it is; serve it with Range requests, or download it",
         url_);
  }
  if (is_part ? number_after(range, " ") != offset_ : offset_ > 0 || status.size > end_) {
    fail(ErrorCode::kData, "{}: the server ignores Range requests; use a server that heeds them, or download the file",
         url_);
  }
  if (status_ && status != *status_) {
    fail(ErrorCode::kData, "{}: changed while it was read; finish writing it, and open it again", url_);
  }
  if (!status_) status_ = std::move(status);
}

void RangeReader::take(const Response& response, int64_t at, std::span<const std::byte> bytes) {
  if (at == 0) check(response);
  const int64_t end = offset_ + at + std::ssize(bytes);
  if (!status_ || end > std::min(end_, status_->size)) {
    fail(ErrorCode::kData, "{}: the server sent more than the Range asked for; use another server, or download it",
         url_);
  }
  sink_(*status_, offset_ + at, bytes);
  reached_ = std::max(reached_, end);
}

std::optional<ObjectStatus> RangeReader::finish(const Response& response) {
  check(response);
  if (status_ && std::max(reached_, offset_) >= std::min(end_, status_->size)) return status_;
  if (reached_ <= offset_) {
    fail(ErrorCode::kData, "{}: the server sent a short body at offset {}; check the server", url_, offset_);
  }
  offset_ = reached_;
  return std::nullopt;
}

}  // namespace patchfeed::remote
