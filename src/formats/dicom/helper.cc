#include "formats/dicom/helper.h"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/tally.h"
#include "formats/helper_process.h"
#include "formats/helper_socket.h"

namespace patchfeed::dicom {
namespace {

constexpr HelperProgram kProgram{"patchfeed-dicom", "reading DICOM", kProtocol};

// Empty if it has died, or `room` refused its answer.
std::optional<Outcome> ask(const HelperProcess& helper, const Request& request, std::span<const std::byte> bytes,
                           FunctionRef<std::span<std::byte>(int64_t)> room) {
  const int socket = helper.socket();
  Reply reply;
  if (!send_message(socket, request) || !send_all(socket, bytes) || !receive_message(socket, reply))
    return std::nullopt;
  if (reply.outcome != Outcome::kDone) return reply.outcome;
  if (reply.size < 0 || reply.size > request.memory) return std::nullopt;
  const std::span<std::byte> out = room(reply.size);
  if (std::ssize(out) != reply.size || !receive_all(socket, out)) return std::nullopt;
  if (request.rows > 0) thread_tally().decode_seconds += reply.cpu_seconds;
  return Outcome::kDone;
}

class IdleHelpers {
 public:
  // It is never destroyed, since threads may read while the process exits. Helpers end when their sockets close.
  static IdleHelpers& all() {
    static IdleHelpers* const helpers = [] {
      // A forked child must not talk to its parent's.
      pthread_atfork([] { all().mutex_.lock(); }, [] { all().mutex_.unlock(); },
                     [] {
                       all().helpers_.clear();
                       all().mutex_.unlock();
                     });
      return new IdleHelpers;
    }();
    return *helpers;
  }

  // The one that was used last, so that a surplus runs out its idle time. Null if there is none.
  std::unique_ptr<HelperProcess> take() {
    const std::lock_guard lock(mutex_);
    while (!helpers_.empty() && helpers_.front()->has_ended()) helpers_.erase(helpers_.begin());
    if (helpers_.empty()) return nullptr;
    std::unique_ptr<HelperProcess> helper = std::move(helpers_.back());
    helpers_.pop_back();
    return helper;
  }

  void put(std::unique_ptr<HelperProcess> helper) {
    const std::lock_guard lock(mutex_);
    helpers_.push_back(std::move(helper));
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<HelperProcess>> helpers_;
};

}  // namespace

Outcome ask_helper(const std::string& name, Request request, std::span<const std::byte> bytes,
                   FunctionRef<std::span<std::byte>(int64_t)> room) {
  request.size = std::ssize(bytes);
  // A helper may have been ending anyway, or have been hurt by another file, so only a new one's failure counts.
  for (const bool is_last : {false, true}) {
    std::unique_ptr<HelperProcess> helper = is_last ? nullptr : IdleHelpers::all().take();
    const bool is_new = !helper;
    if (is_new) helper = std::make_unique<HelperProcess>(kProgram, name);
    const std::optional<Outcome> outcome = ask(*helper, request, bytes, room);
    if (outcome == Outcome::kDone || outcome == Outcome::kNeedsMore) {
      IdleHelpers::all().put(std::move(helper));
      return *outcome;
    }
    if (outcome && (is_new || is_last)) return *outcome;
  }
  return Outcome::kDamaged;
}

}  // namespace patchfeed::dicom
