#include "client/link.h"

#include "base/error.h"
#include "base/tally.h"
#include "wire/messages.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr int kRingTimeoutSeconds = 5;

std::shared_ptr<const BatchData> copy_built_ins(const BatchData& batch) {
  const std::vector<TensorLayout>& tensors = batch.layout.tensors;
  const auto first = std::ranges::find(tensors, "subject", &TensorLayout::name);
  const int64_t skipped = first == tensors.end() ? batch.layout.bytes : first->offset;
  auto copy = std::make_shared<BatchData>();
  copy->layout = {{first, tensors.end()}, batch.layout.bytes - skipped};
  for (TensorLayout& tensor : copy->layout.tensors) tensor.offset -= skipped;
  copy->host = own_copy(batch.host.get() + skipped, copy->layout.bytes);
  return copy;
}

}  // namespace

Link::Link(const Connection& connection, std::shared_ptr<Monitor> monitor)
    : call_(connection.call()), monitor_(std::move(monitor)) {}

Contents Link::open(const v1::Open& open, FunctionRef<void(const v1::StreamResponse&)> on_notice) {
  v1::StreamRequest request;
  *request.mutable_open() = open;
  call_->write(request);
  Contents contents;
  v1::StreamResponse response;
  while (!response.has_opened()) {
    if (!call_->read(response)) throw call_->ending();
    if (response.has_progress() || response.has_warning()) on_notice(response);
    std::ranges::copy(response.subjects().ids(), std::back_inserter(contents.subjects));
    std::ranges::copy(response.subjects().stamps(), std::back_inserter(contents.stamps));
    std::ranges::copy(response.subjects().stitch_plans(), std::back_inserter(contents.stitch_plans));
  }
  opened_ = response.opened();
  contents.release = opened_.release();
  contents.schedule = {opened_.samples(), opened_.batch(), opened_.sharded() ? 0 : open.rank(),
                       opened_.sharded() ? 1 : open.world(), last_batch_named(opened_.last_batch())};
  contents.slot_bytes = opened_.slot_bytes();
  contents.digests = {opened_.digests().begin(), opened_.digests().end()};
  contents.shared_memory = opened_.has_ring();
  return contents;
}

bool Link::attach(const std::string& address) {
  Mapping memory;
  if (opened_.has_ring()) {
    const std::string name = ring_socket_name(address, opened_.ring().abstract_socket());
    const Descriptor socket = name.empty() ? Descriptor() : connect_to_unix(name, kRingTimeoutSeconds);
    if (!socket) return false;
    const Descriptor ring = request_ring(socket, opened_.ring().token());
    if (!ring) fail(ErrorCode::kUnavailable, "it did not hand over its shared memory");
    memory = map_ring(ring, opened_.ring().slots() * opened_.slot_bytes());
  } else {
    memory = Mapping::anonymous((opened_.prefetch() + kHeldSlots) * opened_.slot_bytes());
  }
  ring_ = std::make_shared<HostRing>(std::move(memory), opened_.slot_bytes(), monitor_);
  return true;
}

void Link::abandon() {
  call_->finish_writing();
  std::ignore = call_->ending();
}

double Link::seconds_silent() const { return in_flight_.empty() ? 0 : steady_seconds() - silent_since_; }

void Link::fetch(const std::shared_ptr<Request>& request, double waited_seconds, Monitor::Lock& lock) {
  request->batch->host = ring_->lease();
  last_asked_ = steady_seconds();
  if (in_flight_.empty()) silent_since_ = last_asked_;
  in_flight_.push_back(request);
  v1::StreamRequest message;
  v1::Fetch& fetch = *message.mutable_fetch();
  fetch.set_epoch(request->position.epoch);
  fetch.set_restored(request->position.restored);
  fetch.set_step(request->position.step);
  fetch.set_waited_seconds(waited_seconds);
  if (opened_.has_ring()) fetch.set_slot(ring_->slot_of(request->batch->host.get()));
  lock.unlock();
  call_->write(message);
  lock.lock();
}

void Link::receive(DeviceRing* device_ring) {
  for (v1::StreamResponse response; call_->read(response);) {
    if ((response.has_batch() || response.has_failure()) && !receive_answer(response, device_ring)) break;
  }
  std::deque<std::shared_ptr<Request>> unanswered;
  {
    const std::lock_guard lock(monitor_->mutex);
    ended_ = true;
    unanswered.swap(in_flight_);
  }
  monitor_->changed.notify_all();
  throw call_->ending();
}

bool Link::receive_answer(const v1::StreamResponse& response, DeviceRing* device_ring) {
  std::shared_ptr<Request> request;  // outlives the lock
  Monitor::Lock lock(monitor_->mutex);
  if (in_flight_.empty()) return false;
  request = in_flight_.front();
  const bool wanted = request->wanted;
  lock.unlock();

  BatchData& batch = *request->batch;
  std::exception_ptr failure;
  try {
    if (response.has_failure()) throw error_of(response.failure().code(), response.failure().message());
    batch.layout = read_layout(response.batch(), opened_.slot_bytes());
    const std::span bytes(batch.host.get(), batch.layout.bytes);
    if (!opened_.has_ring() && !call_->read_data(bytes)) return false;
    if (device_ring != nullptr && wanted) {
      batch.built_ins = copy_built_ins(batch);
      batch.device = device_ring->upload(bytes, std::move(batch.host));
    }
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  usual_seconds_ += (seconds_silent() - usual_seconds_) / 4;
  silent_since_ = steady_seconds();
  in_flight_.pop_front();
  stalled_ = stalled_ && !in_flight_.empty();
  request->failure = std::move(failure);
  request->arrived = true;
  lock.unlock();
  monitor_->changed.notify_all();
  return true;
}

}  // namespace patchfeed
