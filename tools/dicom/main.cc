// patchfeed-dicom runs GDCM for the daemon, the CLI and the Python package, which start it themselves. GDCM aborts on
// some damaged files and allocates whatever length a file claims, so it gets a process of its own, with limits.

#include <gdcmTrace.h>
#include <malloc.h>

#include <ctime>
#include <new>

#include "answers.h"
#include "formats/helper_main.h"

namespace patchfeed::dicom {
namespace {

constexpr int kSocket = STDIN_FILENO;
constexpr time_t kIdleSeconds = 2;
// The data of the program and its libraries, with GDCM's dictionaries.
constexpr int64_t kOwnData = int64_t{8} << 20;
constexpr int64_t kLeastSeconds = 20;
constexpr int64_t kBytesInASecond = int64_t{4} << 20;

// False if the socket has closed.
bool answer(const Request& request) {
  const std::clock_t began = std::clock();
  limit_helper(kOwnData + request.memory, kLeastSeconds + request.memory / kBytesInASecond);
  std::string bytes(request.size, '\0');
  if (!receive_all(kSocket, std::as_writable_bytes(std::span(bytes)))) return false;
  std::string out;
  Reply reply;
  try {
    const bool is_header = request.question == Question::kHeader || request.question == Question::kContours;
    reply.outcome = is_header ? answer_header(request, bytes, out) : answer_frame(request, bytes, out);
  } catch (...) {
    reply.outcome = Outcome::kDamaged;
  }
  if (reply.outcome != Outcome::kDone) out.clear();
  reply.size = std::ssize(out);
  reply.cpu_seconds = static_cast<double>(std::clock() - began) / CLOCKS_PER_SEC;
  return send_message(kSocket, reply) && send_all(kSocket, std::as_bytes(std::span(out)));
}

int serve() {
  if (!start_helper(kProtocol, 1, "patchfeed-dicom: patchfeed starts this program itself, to read DICOM\n")) return 2;
  const timeval idle{.tv_sec = kIdleSeconds};
  setsockopt(kSocket, SOL_SOCKET, SO_RCVTIMEO, &idle, sizeof(idle));
  gdcm::Trace::SetWarning(false);
  gdcm::Trace::SetError(false);
  // GDCM would take bad_alloc for a file's fault, and try other readings.
  std::set_new_handler([] {
    (void)send_message(kSocket, Reply{Outcome::kNeedsMemory});
    _exit(0);
  });
  for (Request request; receive_message(kSocket, request) && answer(request);) {
    if (request.memory > kOwnData) malloc_trim(0);
  }
  return 0;
}

}  // namespace
}  // namespace patchfeed::dicom

int main() { _exit(patchfeed::dicom::serve()); }
