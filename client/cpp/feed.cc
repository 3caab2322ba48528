#include "client/feed.h"

#include <sys/mman.h>

#include <cstring>

#include "core/error.h"
#include "core/text.h"
#include "wire/messages.h"
#include "wire/ring.h"

namespace patchfeed {
namespace {

constexpr std::chrono::milliseconds kOnWaitEvery(50);
constexpr std::chrono::seconds kOrderlyClose(2);

Position after(const Position& position, const Schedule& schedule) {
  if (position.step + 1 < schedule.steps(position.restored))
    return {position.epoch, position.restored, position.step + 1};
  return {position.epoch + 1, 0, 0};
}

std::shared_ptr<std::byte> own_copy(const std::byte* bytes, int64_t size) {
  constexpr std::align_val_t kAlignment{BatchLayout::kAlignment};
  std::shared_ptr<std::byte> copy(static_cast<std::byte*>(operator new(size, kAlignment)),
                                  [](std::byte* own) { operator delete(own, kAlignment); });
  std::memcpy(copy.get(), bytes, size);
  return copy;
}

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

void warn(const Options& options, const std::string& message) {
  if (options.on_warning) return options.on_warning(message);
  fmt::print(stderr, "patchfeed: warning: {}\n", printable(message));
}

Feed::Feed(const Connection& connection, const Options& options, bool shared_memory)
    : options_(options), shared_memory_(shared_memory), call_(connection.call()) {}

std::unique_ptr<Feed> Feed::open(const Connection& connection, const v1::StreamSpec& spec, const Options& options,
                                 bool shared_memory, std::optional<int> device) {
  v1::StreamRequest request;
  v1::Open& open = *request.mutable_open();
  *open.mutable_spec() = spec;
  open.set_rank(options.rank);
  open.set_world(options.world);
  open.set_prefetch(options.prefetch);
  open.set_shared_memory(shared_memory);
  std::unique_ptr<Feed> feed(new Feed(connection, options, shared_memory));
  feed->call_->write(request);
  feed->receiver_ = std::thread(&Feed::receive, feed.get());
  return feed->attach(feed->await_opened(), connection.address(), device) ? std::move(feed) : nullptr;
}

Feed::~Feed() {
  if (!receiver_.joinable()) return;
  Lock lock(monitor_->mutex);
  for (Request& request : in_flight_) request.wanted = false;
  // An orderly end tells us that the daemon has its memory back, so that a stream opened next finds it free.
  if (!ending_ && slot_bytes_ > 0) {
    lock.unlock();
    call_->finish_writing();
    lock.lock();
    monitor_->changed.wait_for(lock, kOrderlyClose, [&] { return ending_ != nullptr; });
  }
  lock.unlock();
  call_->cancel();
  receiver_.join();
}

void Feed::wait(Lock& lock) {
  if (ending_) std::rethrow_exception(ending_);
  monitor_->changed.wait_for(lock, kOnWaitEvery);
  if (!options_.on_wait || coarse_milliseconds() < next_on_wait_) return;
  next_on_wait_ = coarse_milliseconds() + kOnWaitEvery.count() / 2;
  lock.unlock();
  options_.on_wait();
  lock.lock();
}

v1::Opened Feed::await_opened() {
  while (true) {
    Lock lock(monitor_->mutex);
    while (notices_.empty()) wait(lock);
    const v1::StreamResponse notice = std::move(notices_.front());
    notices_.pop_front();
    lock.unlock();
    if (notice.has_opened()) return notice.opened();
    if (notice.has_warning()) warn(options_, notice.warning());
    if (notice.has_progress() && options_.on_progress) {
      options_.on_progress(notice.progress().task(), notice.progress().done(), notice.progress().total());
    }
    std::ranges::copy(notice.subjects().ids(), std::back_inserter(subjects_));
    std::ranges::copy(notice.subjects().stitch_plans(), std::back_inserter(stitch_plans_));
  }
}

bool Feed::attach(const v1::Opened& opened, const std::string& address, std::optional<int> device) {
  schedule_ = {opened.samples(), opened.batch(), options_.rank, options_.world, last_batch_named(opened.last_batch())};
  if (opened.sharded()) schedule_ = {schedule_.samples, schedule_.batch, 0, 1, schedule_.last_batch};
  digests_ = {opened.digests().begin(), opened.digests().end()};
  prefetch_ = opened.prefetch();
  slot_bytes_ = opened.slot_bytes();
  const int slots = opened.prefetch() + kHeldSlots;
  Mapping memory;
  if (shared_memory_) {
    const v1::Ring& offer = opened.ring();
    const Descriptor ring = request_ring(ring_socket_name(address, offer.abstract_socket()), offer.token());
    if (!ring) return false;
    memory = map_ring(ring, offer.slots() * slot_bytes_);
  } else {
    memory = Mapping::anonymous(slots * slot_bytes_);
    // After a fork, copy-on-write could move a page away from under its pinning.
    if (device) madvise(memory.data(), memory.size(), MADV_DONTFORK);
  }
  host_ring_ = std::make_shared<HostRing>(std::move(memory), slot_bytes_, monitor_);
  if (device) device_ring_ = open_device_ring(*device, host_ring_->bytes(), slot_bytes_, slots);
  return true;
}

size_t Feed::wanted_count() const { return arrived_.size() + std::ranges::count(in_flight_, true, &Request::wanted); }

void Feed::restart_at(const Position& position, Lock& lock) {
  for (Request& request : in_flight_) request.wanted = false;
  next_to_take_ = next_to_fetch_ = position;
  std::deque<Request> discarded = std::exchange(arrived_, {});
  lock.unlock();
  discarded.clear();
  lock.lock();
}

void Feed::fetch_ahead(Lock& lock) {
  while (!ending_ && wanted_count() < prefetch_ && host_ring_->free_slots() > 0) {
    Request& request = in_flight_.emplace_back(Request{next_to_fetch_, std::make_shared<BatchData>()});
    request.batch->host = host_ring_->lease();
    v1::StreamRequest message;
    v1::Fetch& fetch = *message.mutable_fetch();
    fetch.set_epoch(request.position.epoch);
    fetch.set_restored(request.position.restored);
    fetch.set_step(request.position.step);
    if (shared_memory_) fetch.set_slot(host_ring_->slot_of(request.batch->host.get()));
    next_to_fetch_ = after(next_to_fetch_, schedule_);
    lock.unlock();
    call_->write(message);
    lock.lock();
  }
}

std::shared_ptr<BatchData> Feed::take(const Position& position) {
  Request request;  // outlives the lock, since its lease takes the mutex
  Lock lock(monitor_->mutex);
  if (next_to_take_ != position) restart_at(position, lock);
  for (fetch_ahead(lock); arrived_.empty(); fetch_ahead(lock)) wait(lock);
  request = std::move(arrived_.front());
  arrived_.pop_front();
  next_to_take_ = after(position, schedule_);
  if (request.failure) std::rethrow_exception(request.failure);

  // If the trainer holds so many slots that prefetching would starve, this batch leaves the ring.
  if (request.batch->host && host_ring_->free_slots() + in_flight_.size() + arrived_.size() < prefetch_) {
    lock.unlock();
    request.batch->host = own_copy(request.batch->host.get(), request.batch->layout.bytes);
    lock.lock();
  }
  fetch_ahead(lock);
  return std::move(request.batch);
}

void Feed::receive() {
  for (v1::StreamResponse response; call_->read(response);) {
    if (response.has_batch() || response.has_failure()) {
      if (!receive_answer(response)) break;
    } else if (response.kind_case() != v1::StreamResponse::KIND_NOT_SET) {
      const std::lock_guard lock(monitor_->mutex);
      notices_.push_back(response);
      monitor_->changed.notify_all();
    }
  }
  const Error ending = call_->ending();
  const std::lock_guard lock(monitor_->mutex);
  ending_ = std::make_exception_ptr(ending);
  monitor_->changed.notify_all();
}

bool Feed::receive_answer(const v1::StreamResponse& response) {
  Request request;  // outlives the lock, as above
  Lock lock(monitor_->mutex);
  if (in_flight_.empty()) return false;
  // Only this thread touches the batch of a request in flight.
  BatchData& batch = *in_flight_.front().batch;
  const bool wanted = in_flight_.front().wanted;
  lock.unlock();

  std::exception_ptr failure;
  try {
    if (response.has_failure()) throw error_of(response.failure().code(), response.failure().message());
    batch.layout = read_layout(response.batch(), slot_bytes_);
    const std::span bytes(batch.host.get(), batch.layout.bytes);
    if (!shared_memory_ && !call_->read_data(bytes)) return false;
    if (device_ring_ && wanted) {
      batch.built_ins = copy_built_ins(batch);
      batch.device = device_ring_->upload(bytes, std::move(batch.host));
    }
  } catch (...) {
    failure = std::current_exception();
  }

  lock.lock();
  request = std::move(in_flight_.front());
  in_flight_.pop_front();
  request.failure = std::move(failure);
  if (request.wanted) arrived_.push_back(std::move(request));
  lock.unlock();
  monitor_->changed.notify_all();
  return true;
}

}  // namespace patchfeed
