#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/helper_process.h"
#include "formats/slide/messages.h"

namespace patchfeed::slide {

// Throws kData, naming the file and its `vendor`, if OpenSlide was left out of the build.
void require_openslide(const std::string& name, std::string_view vendor);

// OpenSlide in a process of its own, where it reads a slide's files by itself. `name` is for messages.
class OpenSlide {
 public:
  // What a call throws once the process has gone.
  struct Ended {};

  explicit OpenSlide(const std::string& name);

  // In place of the slide that was open, which must not be in use. `bytes` is what it should take. Throws kData.
  void open(const std::string& path, const std::string& name, int64_t bytes);
  [[nodiscard]] const Header& header() const { return header_; }
  // Fills `out` with rows of premultiplied ARGB, from a corner that counts in the first level's pixels. Throws
  // ChunkFault, and from then on always does. Thread-safe.
  void read(int level, int64_t x, int64_t y, int64_t width, std::span<uint32_t> out) const;

  [[nodiscard]] bool is_inherited() const { return process_.is_inherited(); }

 private:
  // Fills `out`, or returns OpenSlide's message.
  std::optional<std::string> ask(Request request, std::string_view path, std::span<std::byte> out) const;

  HelperProcess process_;
  Header header_;
  int64_t bytes_ = 0;
  mutable std::mutex mutex_;
  mutable std::condition_variable freed_;
  mutable std::vector<int> free_sockets_;
  mutable bool has_ended_ = false;
};

}  // namespace patchfeed::slide
