// patchfeed-dicom runs GDCM for the daemon, the CLI and the Python package, which start it themselves. GDCM aborts on
// some damaged files and allocates whatever length a file claims, so it gets a process of its own, with limits.

#include <gdcmTrace.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <new>

#include "answers.h"

namespace patchfeed::dicom {
namespace {

constexpr int kSocket = STDIN_FILENO;
constexpr time_t kIdleSeconds = 2;
// The data of the program and its libraries, with GDCM's dictionaries.
constexpr int64_t kOwnData = int64_t{8} << 20;
constexpr int64_t kLeastSeconds = 20;
constexpr int64_t kBytesInASecond = int64_t{4} << 20;

bool receive(void* data, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = TEMP_FAILURE_RETRY(recv(kSocket, static_cast<char*>(data) + done, size - done, MSG_WAITALL));
    if (count <= 0) return false;
    done += count;
  }
  return true;
}

void send_all(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(send(kSocket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
    if (count <= 0) _exit(1);
    bytes.remove_prefix(count);
  }
}

void set_limits(const Request& request) {
#ifndef PATCHFEED_SANITIZED
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min<rlim_t>(kOwnData + request.memory, limit.rlim_max);
  setrlimit(RLIMIT_DATA, &limit);
#endif
  // Of processor time, so a busy machine does not end it. The signal's default action does.
  const itimerval timer{.it_value = {.tv_sec = kLeastSeconds + request.memory / kBytesInASecond}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// False if the socket has closed.
bool answer(const Request& request) {
  const std::clock_t began = std::clock();
  set_limits(request);
  std::string bytes(request.size, '\0');
  if (!receive(bytes.data(), bytes.size())) return false;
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
  send_all(bytes_of(reply));
  send_all(out);
  return true;
}

int serve() {
  const timeval idle{.tv_sec = kIdleSeconds};
  if (setsockopt(kSocket, SOL_SOCKET, SO_RCVTIMEO, &idle, sizeof(idle)) != 0) {
    std::fputs("patchfeed-dicom: patchfeed starts this program itself, to read DICOM\n", stderr);
    return 2;
  }
  // A core dump would hold a patient's data.
  prctl(PR_SET_DUMPABLE, 0);
  gdcm::Trace::SetWarning(false);
  gdcm::Trace::SetError(false);
  // GDCM would take bad_alloc for a file's fault, and try other readings.
  std::set_new_handler([] {
    send_all(bytes_of(Reply{Outcome::kNeedsMemory}));
    _exit(0);
  });
  send_all(bytes_of(kProtocol));
  for (Request request; receive(&request, sizeof(request)) && answer(request);) {
    if (request.memory > kOwnData) malloc_trim(0);
  }
  return 0;
}

}  // namespace
}  // namespace patchfeed::dicom

int main() { _exit(patchfeed::dicom::serve()); }
