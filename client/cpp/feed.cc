#include "client/feed.h"

#include "base/error.h"
#include "base/tally.h"
#include "client/fork_copies.h"
#include "client/options.h"

namespace patchfeed {
namespace {

constexpr std::chrono::milliseconds kOnWaitEvery(50);
// A replica counts as stalled after this long without an answer, or this many times what one usually takes.
constexpr double kLeastPatience = 2;
constexpr double kPatienceFactor = 4;

v1::Open open_message(const v1::StreamSpec& spec, const Options& options) {
  v1::Open open;
  open.set_part(options.part);
  *open.mutable_spec() = spec;
  open.set_rank(options.rank);
  open.set_world(options.world);
  open.set_prefetch(options.prefetch);
  return open;
}

}  // namespace

Feed::Feed(const v1::StreamSpec& spec, const Options& options, std::optional<int> device)
    : common_{options, open_message(spec, options), device}, replicas_(common_) {
  Lock lock(common_.monitor->mutex);
  while (!replicas_.opened()) {
    common_.monitor->changed.wait_for(lock, kOnWaitEvery);
    if (!replicas_.opened()) attend(lock);  // so that a refusal is thrown, rather than warned of first
  }
  pass_on_notices(lock);
}

Feed::~Feed() {
  Lock lock(common_.monitor->mutex);
  discard_from(0, lock);
}

v1::Status Feed::daemon_status() const {
  Lock lock(common_.monitor->mutex);
  const auto up = std::ranges::find(replicas_.all(), Replica::State::kUp, &Replica::state);
  if (up == replicas_.all().end())
    fail(ErrorCode::kUnavailable, "no daemon serves this loader now; ask again after a batch");
  const std::shared_ptr<Connection> connection = up->connection();
  lock.unlock();
  return connection->status();
}

// What the trainer's thread does while it waits.
void Feed::attend(Lock& lock) {
  pass_on_notices(lock);
  if (!common_.options.on_wait || coarse_milliseconds() < next_on_wait_) return;
  next_on_wait_ = coarse_milliseconds() + kOnWaitEvery.count() / 2;
  lock.unlock();
  common_.options.on_wait();
  lock.lock();
}

void Feed::pass_on_notices(Lock& lock) {
  if (const std::optional<v1::Progress> progress = std::exchange(common_.progress, std::nullopt);
      progress && common_.options.on_progress) {
    lock.unlock();
    common_.options.on_progress(progress->task(), progress->done(), progress->total());
    lock.lock();
  }
  while (!common_.warnings.empty()) {
    const std::string message = std::move(common_.warnings.front());
    common_.warnings.pop_front();
    lock.unlock();
    warn(common_.options, message);
    lock.lock();
  }
}

size_t Feed::asked_of(const Link& link) const {
  return std::ranges::count_if(window_, [&](const Asked& asked) { return asked.link.get() == &link; });
}

// Null if no more should be in flight. Equals take turns.
std::shared_ptr<Link> Feed::least_busy() const {
  // The device's slots, or a depth that the user gave, bound all replicas together.
  const size_t most = common_.device ? common_.device_prefetch : common_.options.prefetch;
  if (most > 0 && window_.size() >= most) return nullptr;
  std::shared_ptr<Link> best;
  const auto load = [](const Link& link) { return std::pair(link.in_flight(), link.last_asked()); };
  for (const Replica& replica : replicas_.all()) {
    const std::shared_ptr<Link>& link = replica.link();
    if (!link || !link->usable() || link->free_slots() == 0 || asked_of(*link) >= link->prefetch()) continue;
    if (!best || load(*link) < load(*best)) best = link;
  }
  return best;
}

void Feed::discard_from(size_t first, Lock& lock) {
  if (first >= window_.size()) return;
  next_to_fetch_ = window_[first].request->position;
  std::vector<Asked> discarded;
  for (; window_.size() > first; window_.pop_back())
    discarded.emplace_back(std::move(window_.back())).request->wanted = false;
  lock.unlock();
  discarded.clear();
  lock.lock();
}

// A paused or overloaded replica would hold up all the others, long before its connection counts as dead.
void Feed::give_up_on_the_silent() {
  if (window_.empty() || window_.front().request->arrived) return;
  Link& awaited = *window_.front().link;
  double usual = 0;
  bool another_is_idle = false;
  for (const Replica& replica : replicas_.all()) {
    if (!replica.link()) continue;
    usual = std::max(usual, replica.link()->usual_seconds());
    another_is_idle = another_is_idle || (replica.link()->usable() && replica.link()->in_flight() == 0);
  }
  if (another_is_idle && awaited.seconds_silent() > std::max(kLeastPatience, kPatienceFactor * usual))
    awaited.mark_stalled();
}

void Feed::fetch_ahead(Lock& lock) {
  // What came after a lost batch goes too, or else it could fill the slots that the lost one needs.
  const auto lost = std::ranges::find_if(
      window_, [](const Asked& asked) { return !asked.request->arrived && !asked.link->usable(); });
  discard_from(lost - window_.begin(), lock);
  while (std::shared_ptr<Link> link = least_busy()) {
    const Asked& asked =
        window_.emplace_back(Asked{std::make_shared<Request>(Request{next_to_fetch_}), std::move(link)});
    next_to_fetch_ = contents().schedule.after(next_to_fetch_);
    asked.link->fetch(asked.request, std::exchange(unreported_wait_, 0), lock);
  }
}

std::shared_ptr<BatchData> Feed::take(const Position& position) {
  Asked taken;  // outlives the lock, since its lease takes the mutex
  Lock lock(common_.monitor->mutex);
  if (next_to_take_ != position) {
    discard_from(0, lock);
    next_to_take_ = next_to_fetch_ = position;
  }
  for (fetch_ahead(lock); window_.empty() || !window_.front().request->arrived; fetch_ahead(lock)) {
    replicas_.require_reachable();
    const double began = steady_seconds();
    common_.monitor->changed.wait_for(lock, kOnWaitEvery);
    unreported_wait_ += steady_seconds() - began;
    give_up_on_the_silent();
    attend(lock);
  }
  pass_on_notices(lock);
  replicas_.served();
  taken = std::move(window_.front());
  window_.pop_front();
  next_to_take_ = contents().schedule.after(position);
  if (taken.request->failure) std::rethrow_exception(taken.request->failure);

  // If the trainer holds so many slots that prefetching would starve, this batch leaves the ring.
  BatchData& batch = *taken.request->batch;
  const Link& link = *taken.link;
  if (batch.host && !link.ended() && link.free_slots() + std::max(link.in_flight(), asked_of(link)) < link.prefetch()) {
    lock.unlock();
    batch.host = own_copy(batch.host.get(), batch.layout.bytes);
    lock.lock();
  } else if (batch.host && link.shares_memory()) {
    lock.unlock();
    batch.host = copied_on_fork(std::move(batch.host), batch.layout.bytes);
    lock.lock();
  }
  fetch_ahead(lock);
  return std::move(taken.request->batch);
}

}  // namespace patchfeed
