// patchfeed-slide runs OpenSlide for the daemon, the CLI and the Python package, which start it themselves. OpenSlide
// and its decoders may crash on a damaged file, so they get a process of their own, with limits.

#include <malloc.h>
#include <openslide.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <ctime>
#include <string_view>
#include <thread>

#include "formats/helper_main.h"
#include "formats/slide/messages.h"

namespace patchfeed::slide {
namespace {

// What a slide takes is an estimate, so these only stop one that runs away.
constexpr int64_t kSpareBytes = int64_t{256} << 20;
constexpr int64_t kSecondsForARequest = 120;
constexpr size_t kStackBytes = size_t{2} << 20;

std::atomic<openslide_t*> current = nullptr;

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + 1e-9 * static_cast<double>(now.tv_nsec);
}

Header header_of(openslide_t* slide) {
  const auto property = [&](const char* key, const char* otherwise) {
    const char* value = openslide_get_property_value(slide, key);
    return value == nullptr ? otherwise : value;
  };
  Header header;
  header.level_count = std::clamp(openslide_get_level_count(slide), 0, kMaxLevels);
  for (int number = 0; number < static_cast<int>(header.level_count); ++number) {
    Header::Level& level = header.levels[number];
    openslide_get_level_dimensions(slide, number, &level.width, &level.height);
    level.downsample = openslide_get_level_downsample(slide, number);
  }
  header.microns = {std::strtod(property(OPENSLIDE_PROPERTY_NAME_MPP_X, "0"), nullptr),
                    std::strtod(property(OPENSLIDE_PROPERTY_NAME_MPP_Y, "0"), nullptr)};
  header.background = std::strtoul(property(OPENSLIDE_PROPERTY_NAME_BACKGROUND_COLOR, "ffffff"), nullptr, 16);
  return header;
}

// With `bytes`, unless the slide has failed. False if the socket has closed.
bool reply(int socket, std::span<const std::byte> bytes, double began) {
  const char* error = current == nullptr ? "it knows no such format" : openslide_get_error(current);
  if (error != nullptr) bytes = std::as_bytes(std::span(std::string_view(error).substr(0, kMaxTextBytes)));
  return send_message(socket, Reply{error != nullptr ? 1 : 0, std::ssize(bytes), thread_seconds() - began}) &&
         send_all(socket, bytes);
}

bool answer(int socket, const Request& request) {
  const double began = thread_seconds();
  limit_helper(2 * request.memory + kSpareBytes, kSecondsForARequest);
  if (request.path_size == 0) {
    std::vector<uint32_t> pixels(request.width * request.height);
    openslide_read_region(current, pixels.data(), request.x, request.y, static_cast<int32_t>(request.level),
                          request.width, request.height);
    return reply(socket, std::as_bytes(std::span(pixels)), began);
  }
  std::string path(request.path_size, '\0');
  if (!receive_all(socket, std::as_writable_bytes(std::span(path)))) return false;
  if (current != nullptr) openslide_close(current);
  malloc_trim(0);
  current = openslide_open(path.c_str());
  const Header header = current == nullptr ? Header() : header_of(current);
  return reply(socket, std::as_bytes(std::span(&header, 1)), began);
}

[[noreturn]] void serve(int socket) {
  for (Request request; receive_message(socket, request) && answer(socket, request);) {
  }
  _exit(0);
}

int run() {
  if (!start_helper(kProtocol, kSockets, "patchfeed-slide: patchfeed starts this program itself, to read slides\n"))
    return 2;
  // A tile is cached by one thread and freed by another, so a heap for each would grow to the size of the cache.
  mallopt(M_ARENA_MAX, 1);
  // Stacks count against the limit.
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_setattr_default_np(&attributes);
  for (int number = 1; number < kSockets; ++number) std::thread(serve, helper_socket(number)).detach();
  serve(helper_socket(0));
}

}  // namespace
}  // namespace patchfeed::slide

int main() { return patchfeed::slide::run(); }
