#include "formats/slide/open_slide.h"

#include <algorithm>

#include "base/error.h"
#include "base/tally.h"
#include "formats/codecs.h"
#include "formats/helper_socket.h"
#include "formats/text_fields.h"

namespace patchfeed::slide {

void require_openslide([[maybe_unused]] const std::string& name, [[maybe_unused]] std::string_view vendor) {
#ifndef PATCHFEED_OPENSLIDE
  fail(ErrorCode::kData,
       "{}: is a {} slide, and this patchfeed was built without OpenSlide; build it with -DPATCHFEED_OPENSLIDE=ON, or "
       "convert the slide to a tiled TIFF",
       name, vendor);
#endif
}

OpenSlide::OpenSlide(const std::string& name)
    : process_({"patchfeed-slide", "reading this vendor's slides", kProtocol, kSockets}, name) {
  for (int number = kSockets; number-- > 0;) free_sockets_.push_back(process_.socket(number));
}

void OpenSlide::open(const std::string& path, const std::string& name, int64_t bytes) {
  bytes_ = bytes;
  if (const auto error = ask({.path_size = std::ssize(path)}, path, std::as_writable_bytes(std::span(&header_, 1))))
    fail(ErrorCode::kData, "{}: OpenSlide cannot open it ({}); copy or export the slide again", name, *error);
  header_.level_count = std::min<uint32_t>(header_.level_count, kMaxLevels);
  for (double& step : header_.microns) step = spacing_from(step);
}

void OpenSlide::read(int level, int64_t x, int64_t y, int64_t width, std::span<uint32_t> out) const {
  const Request request{.level = level, .x = x, .y = y, .width = width, .height = std::ssize(out) / width};
  if (const auto error = ask(request, "", std::as_writable_bytes(out)))
    throw ChunkFault(fmt::format("OpenSlide cannot read it ({})", *error));
}

std::optional<std::string> OpenSlide::ask(Request request, std::string_view path, std::span<std::byte> out) const {
  std::string error(kMaxTextBytes, '\0');
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return !free_sockets_.empty() || has_ended_; });
  if (has_ended_) throw Ended();
  const int socket = free_sockets_.back();
  free_sockets_.pop_back();
  lock.unlock();

  request.memory = bytes_;
  Reply reply;
  bool is_answered = send_message(socket, request) && send_all(socket, std::as_bytes(std::span(path))) &&
                     receive_message(socket, reply);
  if (reply.has_failed != 0) {
    error.resize(std::clamp<int64_t>(reply.size, 0, kMaxTextBytes));
    out = std::as_writable_bytes(std::span(error));
  }
  is_answered = is_answered && reply.size == std::ssize(out) && receive_all(socket, out);

  lock.lock();
  free_sockets_.push_back(socket);
  has_ended_ = has_ended_ || !is_answered;
  freed_.notify_all();
  if (!is_answered) throw Ended();
  if (path.empty()) thread_tally().decode_seconds += reply.cpu_seconds;
  return reply.has_failed != 0 ? std::optional(error) : std::nullopt;
}

}  // namespace patchfeed::slide
