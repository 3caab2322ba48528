#include "server/session.h"

#include <deque>

#include "core/error.h"
#include "pipeline/feeder.h"
#include "server/job_from_spec.h"
#include "server/log.h"
#include "server/slots.h"
#include "server/stitch_plans.h"
#include "wire/messages.h"

namespace patchfeed {
namespace {

constexpr int64_t kPieceBytes = kMiB;
constexpr int64_t kProgressEveryMilliseconds = 100;

[[noreturn]] void fail_gone() { fail(ErrorCode::kUnavailable, "the client left"); }

class PeerReporter final : public Reporter {
 public:
  explicit PeerReporter(Peer& peer) : peer_(peer) {}

  void progress(std::string_view task, int64_t done, int64_t total) override {
    const std::lock_guard lock(mutex_);
    if (coarse_milliseconds() < next_report_) return;
    v1::StreamResponse response;
    response.mutable_progress()->set_task(std::string(task));
    response.mutable_progress()->set_done(done);
    response.mutable_progress()->set_total(total);
    if (peer_.gone() || !peer_.write(response)) fail_gone();
    next_report_ = coarse_milliseconds() + kProgressEveryMilliseconds;
  }

  void warn(const std::string& message) override {
    const std::lock_guard lock(mutex_);
    v1::StreamResponse response;
    response.set_warning(printable(message));
    peer_.write(response);
  }

 private:
  Peer& peer_;
  std::mutex mutex_;
  int64_t next_report_ = coarse_milliseconds() + kProgressEveryMilliseconds;
};

// Answers fetches in order, on a thread of its own: a stalled client blocks that thread and never a worker.
class Sender {
 public:
  struct Answer {
    BatchLayout layout;
    Slots::Taken slot;
    std::future<void> filled;
  };

  Sender(Peer& peer, Feeder& feeder, Slots& slots) : peer_(peer), feeder_(feeder), slots_(slots) {}

  // Waits for every answer, since the workers write into their slots.
  ~Sender() {
    const std::lock_guard lock(mutex_);
    finishing_ = true;
    changed_.notify_one();
  }

  void push(Answer answer) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(answer));
    changed_.notify_one();
  }

 private:
  void run() {
    bool connected = true;
    while (std::optional<Answer> answer = pop()) {
      answer->filled.wait();
      connected = connected && send(*answer);
      if (connected) continue;
      feeder_.cancel();
      slots_.close();
    }
  }

  std::optional<Answer> pop() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return finishing_ || !queue_.empty(); });
    if (queue_.empty()) return std::nullopt;
    Answer answer = std::move(queue_.front());
    queue_.pop_front();
    return answer;
  }

  bool send(Answer& answer) {
    v1::StreamResponse response;
    try {
      answer.filled.get();
      write_layout(answer.layout, *response.mutable_batch());
    } catch (const std::exception& exception) {
      log_info(fmt::format("a batch failed: {}", exception.what()));
      *response.mutable_failure() = failure_of(exception);
    }
    // The client may name the slot again the moment that it has the answer.
    if (slots_.ring() || response.has_failure()) answer.slot.reset();
    if (!peer_.write(response)) return false;
    for (int64_t sent = 0; answer.slot && sent < answer.layout.bytes; sent += kPieceBytes) {
      const auto size = static_cast<size_t>(std::min(kPieceBytes, answer.layout.bytes - sent));
      if (!peer_.write_data({answer.slot.get() + sent, size}, answer.slot)) return false;
    }
    return true;
  }

  Peer& peer_;
  Feeder& feeder_;
  Slots& slots_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Answer> queue_;  // bounded, since each holds a slot
  bool finishing_ = false;
  std::jthread thread_{[this] { run(); }};
};

void send_subjects(const Job& job, const JobSpec& spec, Storage& storage, Peer& peer) {
  constexpr size_t kMessageBytes = 256 * kKiB;
  const std::vector<Subject>& subjects = job.catalog().subjects();
  for (int64_t next = 0; next < std::ssize(subjects);) {
    v1::StreamResponse response;
    v1::Subjects& message = *response.mutable_subjects();
    for (size_t bytes = 0; bytes < kMessageBytes && next < std::ssize(subjects); ++next) {
      bytes += sizeof(std::string) + (*message.add_ids() = printable(subjects[next].id)).size();
      if (spec.sampler.kind == "grid")
        bytes += (*message.add_stitch_plans() = stitch_plan(job, spec, storage, next)).size();
    }
    if (!peer.write(response)) fail_gone();
  }
}

void send_opened(const Job& job, const std::shared_ptr<Slots>& slots, RingExchange& rings, Peer& peer) {
  v1::StreamResponse response;
  v1::Opened& opened = *response.mutable_opened();
  opened.set_release(release_version());
  opened.set_samples(job.schedule().samples);
  opened.set_steps(job.schedule().steps(0));
  opened.set_batch(job.schedule().batch);
  opened.set_last_batch(std::string(name_of(job.schedule().last_batch)));
  opened.set_sharded(job.sharded());
  opened.set_prefetch(slots->prefetch());
  opened.set_slot_bytes(slots->slot_bytes());
  for (const auto& [name, digest] : job.digests()) (*opened.mutable_digests())[name] = digest;
  if (slots->ring()) {
    opened.mutable_ring()->set_slots(slots->count());
    opened.mutable_ring()->set_token(rings.offer(std::shared_ptr<const Descriptor>(slots, &slots->ring())));
    opened.mutable_ring()->set_abstract_socket(rings.abstract_name());
  }
  if (!peer.write(response)) fail_gone();
}

Position position_of(const v1::StreamRequest& request, const Schedule& schedule) {
  if (!request.has_fetch()) fail(ErrorCode::kUsage, "a stream is open already; send only fetches");
  const Position position{request.fetch().epoch(), request.fetch().restored(), request.fetch().step()};
  if (position.epoch < 0 || position.restored < 0 || position.restored > schedule.samples || position.step < 0 ||
      position.step >= schedule.steps(position.restored)) {
    fail(ErrorCode::kUsage, "fetch: epoch {} has no step {} after {} of its {} samples; go on with the next epoch",
         position.epoch, position.step, position.restored, schedule.samples);
  }
  return position;
}

}  // namespace

void serve_stream(Resources& resources, Peer& peer) {
  v1::StreamRequest request;
  if (!peer.read(request) || !request.has_open()) fail(ErrorCode::kUsage, "a stream starts with a well-formed open");
  const Budget::Share overhead = resources.storage.budget.reserve(kStreamOverhead, "another stream");
  const JobSpec spec = job_from_spec(request.open());
  PeerReporter reporter(peer);
  Job job(resources.storage, spec, resources.workers.threads(), reporter);
  const auto slots = std::make_shared<Slots>(resources.storage.budget, job.largest_layout().bytes,
                                             request.open().prefetch(), request.open().shared_memory());
  job.prepare(resources.io, reporter);
  send_subjects(job, spec, resources.storage, peer);
  send_opened(job, slots, resources.rings, peer);
  log_info(fmt::format("opened a stream: rank {} of {}, {} subjects, {} samples, {} slots of {} over {}, read by {}",
                       spec.rank, spec.world, job.catalog().subjects().size(), job.schedule().samples, slots->count(),
                       bytes_text(slots->slot_bytes()), slots->ring() ? "shared memory" : "gRPC",
                       job.io() == IoMode::kPread ? "pread" : "mmap"));

  Feeder feeder(job, resources.workers);
  Sender sender(peer, feeder, *slots);
  while (peer.read(request)) {
    const Position position = position_of(request, job.schedule());
    Sender::Answer answer{job.layout_at(position),
                          slots->ring() ? slots->take(request.fetch().slot()) : slots->take_any()};
    if (!answer.slot) break;
    answer.filled = feeder.start(position, answer.layout, answer.slot.get());
    sender.push(std::move(answer));
  }
}

}  // namespace patchfeed
