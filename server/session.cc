#include "server/session.h"

#include <deque>

#include "base/error.h"
#include "engine/stream.h"
#include "server/log.h"
#include "server/peer_reporter.h"
#include "server/slots.h"
#include "server/stitch_plans.h"
#include "spec/job_from_spec.h"
#include "wire/messages.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int64_t kPieceBytes = kMiB;
constexpr std::chrono::milliseconds kLookEvery(250);

// Answers fetches in order, on a thread of its own: a stalled client blocks that thread and never a worker.
class Sender {
 public:
  struct Answer {
    Slots::Taken slot;
    Scheduler::Started batch;
  };

  Sender(Peer& peer, Scheduler& scheduler, Slots& slots, Activity& activity, Activity::Stream& stream)
      : peer_(peer), scheduler_(scheduler), slots_(slots), activity_(activity), stream_(stream) {}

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
      // A stalled store must not keep the memory of a client that has left.
      while (answer->batch.filled.wait_for(kLookEvery) == std::future_status::timeout) {
        if (!peer_.gone()) continue;
        connected = false;
        scheduler_.cancel();
      }
      stream_.sending();
      connected = connected && send(*answer);
      const bool served = connected && answer->batch.rows > 0;
      stream_.answered(served ? answer->batch.rows : 0, served ? answer->batch.layout.bytes : 0,
                       scheduler_.take_effort());
      if (connected) continue;
      scheduler_.cancel();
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
      answer.batch.filled.get();
      write_layout(answer.batch.layout, *response.mutable_batch());
    } catch (const std::exception& exception) {
      answer.batch.rows = 0;
      activity_.count_error(code_of(exception));
      log_event(Severity::kError, "batch_failed",
                fmt::format("a batch of stream {} failed: {}", stream_.id(), exception.what()),
                {{"stream", stream_.id()}, {"kind", kind_name(code_of(exception))}});
      *response.mutable_failure() = failure_of(exception);
    }
    // The client may name the slot again the moment that it has the answer.
    if (slots_.ring() || response.has_failure()) answer.slot.reset();
    if (!peer_.write(response)) return false;
    for (int64_t sent = 0; answer.slot && sent < answer.batch.layout.bytes; sent += kPieceBytes) {
      const auto size = static_cast<size_t>(std::min(kPieceBytes, answer.batch.layout.bytes - sent));
      if (!peer_.write_data({answer.slot.get() + sent, size}, answer.slot)) return false;
    }
    return true;
  }

  Peer& peer_;
  Scheduler& scheduler_;
  Slots& slots_;
  Activity& activity_;
  Activity::Stream& stream_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Answer> queue_;  // bounded, since each holds a slot
  bool finishing_ = false;
  std::jthread thread_{[this] { run(); }};
};

void announce(const Job& job, const JobSpec& spec, const Slots& slots, Activity::Stream& stream) {
  v1::StreamStatus status;
  status.set_rank(spec.rank);
  status.set_world(spec.world);
  status.set_subjects(job.catalog().size());
  status.set_transport(slots.ring() ? "shm" : "grpc");
  status.set_slots(slots.count());
  status.set_slot_bytes(slots.slot_bytes());
  status.set_prefetch(slots.prefetch());
  stream.opened(status);
  log_event(
      Severity::kInfo, "stream_opened",
      fmt::format(
          "opened a stream, number {}: rank {} of {}, {} subjects, {} samples, {} slots of {} over {}, read by {}",
          stream.id(), spec.rank, spec.world, status.subjects(), job.schedule().samples, slots.count(),
          bytes_text(slots.slot_bytes()), slots.ring() ? "shared memory" : "gRPC",
          keeps_mappings(job.io()) ? "mmap" : "pread"),
      {{"stream", stream.id()},
       {"rank", spec.rank},
       {"world", spec.world},
       {"subjects", status.subjects()},
       {"transport", status.transport()}});
}

void send_subjects(const Job& job, const JobSpec& spec, Peer& peer) {
  constexpr size_t kMessageBytes = 256 * kKiB;
  const Catalog& catalog = job.catalog();
  for (int64_t next = 0; next < catalog.size();) {
    v1::StreamResponse response;
    v1::Subjects& message = *response.mutable_subjects();
    for (size_t bytes = 0; bytes < kMessageBytes && next < catalog.size(); ++next) {
      bytes += sizeof(std::string) + (*message.add_ids() = printable(catalog.id(next))).size();
      // A manifest's numbers reach the batches too.
      const std::vector<double> numbers = catalog.numbers(next);
      message.add_stamps(catalog.stamp(next) + Digest().add(std::as_bytes(std::span(numbers))).low());
      if (spec.sampler.traits().tiles) bytes += (*message.add_stitch_plans() = stitch_plan(job, spec, next)).size();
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
    opened.mutable_ring()->set_abstract_socket(rings.abstract_name(peer.over_tcp()));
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

void serve_stream(Resources& resources, Peer& peer, Activity::Stream& stream) {
  // First, since a call that never sends anything holds threads too.
  const Budget::Share overhead = reserve_stream_overhead(resources.storage.budget);
  v1::StreamRequest request;
  if (!peer.read(request) || !request.has_open()) fail(ErrorCode::kUsage, "a stream starts with a well-formed open");
  const JobSpec spec = job_from_spec(request.open());
  std::optional<PeerReporter> reporter(std::in_place, peer, resources.activity);
  const bool shared = request.open().shared_memory();
  Stream opened(resources.storage, resources.workers, spec,
                {request.open().prefetch(), shared ? kHeldSlots : 0, request.open().max_slots()}, resources.io,
                *reporter);
  const Job& job = opened.job();
  const auto slots = std::make_shared<Slots>(opened.slots(), opened.slot_share(), shared);
  reporter.reset();
  announce(job, spec, *slots, stream);
  send_subjects(job, spec, peer);
  send_opened(job, slots, resources.rings, peer);

  Sender sender(peer, opened.scheduler(), *slots, resources.activity, stream);
  while (peer.read(request)) {
    resources.activity.require_running();
    const Position position = position_of(request, job.schedule());
    Sender::Answer answer{slots->ring() ? slots->take(request.fetch().slot()) : slots->take_any()};
    if (!answer.slot) break;
    stream.fetched(request.fetch());
    answer.batch = opened.scheduler().start(position, answer.slot.get());
    sender.push(std::move(answer));
  }
}

}  // namespace patchfeed
