#include "formats/picture/decoder.h"

#include <algorithm>

#include "formats/codecs.h"

namespace patchfeed::picture {

std::span<const std::byte> Input::next(int64_t most) noexcept try {
  constexpr int64_t kHeaderBufferBytes = 4096;
  if (offset_ >= file_->size()) return {};
  if (offset_ >= buffer_start_ + std::ssize(buffer_)) {
    buffer_start_ = offset_;
    buffer_.resize(std::min(in_header_ ? kHeaderBufferBytes : kBufferBytes, file_->size() - offset_));
    in_header_ ? file_->read(offset_, buffer_) : file_->read_planned(offset_, buffer_);
  }
  const std::span<const std::byte> rest = std::span(buffer_).subspan(offset_ - buffer_start_);
  const int64_t count = std::min(most, std::ssize(rest));
  offset_ += count;
  return rest.first(count);
} catch (...) {
  failure_ = std::current_exception();
  return {};
}

void Input::fail(const std::string& cause) const {
  if (failure_) std::rethrow_exception(failure_);
  throw ChunkFault(cause);
}

}  // namespace patchfeed::picture
