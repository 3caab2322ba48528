#include "patchfeed/loader.h"

#include <unistd.h>

#include <atomic>

#include "base/error.h"
#include "client/feed.h"
#include "client/options.h"
#include "client/rank_agreement.h"
#include "client/spec_impl.h"
#include "client/state.h"

namespace patchfeed {
namespace {

// gRPC's threads do not survive a fork, so a child of a process that has used it cannot.
void require_unforked() {
  static std::atomic<pid_t> first_user = 0;
  if (pid_t known = 0; first_user.compare_exchange_strong(known, getpid()) || known == getpid()) return;
  fail(ErrorCode::kUsage,
       "this process was forked from one that had opened a loader, and can use none; use loaders in the parent only, "
       "or start children with spawn");
}

void check_epoch(int64_t epoch) {
  if (epoch < 0 || epoch > kMaxCount) fail(ErrorCode::kUsage, "epoch {}: give a number from 0 to 2^60", epoch);
}

}  // namespace

struct Loader::Impl {
  Impl(const v1::StreamSpec& spec, const Options& given) : options(settled(given)) {
    require_unforked();
    const std::optional<int> device = device_named(options.device);
    const bool for_private = !options.memory.empty() || !options.cache_dir.empty() || !options.cache_size.empty();
    if (for_private && !options.address.empty()) {
      warn(options,
           fmt::format("memory, cache_dir and cache_size are ignored: the daemon at {} has its own", options.address));
    }
    feed = std::make_unique<Feed>(spec, options, device);
    post = rank_post_of(spec, options, feed->contents());
    other_ranks.emplace(options, post);
  }

  // Makes `place` the start of the next loop, and ends the running one.
  void go_to(const Position& place, bool from_state = false) {
    next = place;
    restored = from_state;
    yielded = false;
    ++loop;
  }

  std::optional<Batch> advance() {
    require_unforked();
    other_ranks->check();
    if (next.step >= feed->contents().schedule.steps(next.restored)) {
      go_to({next.epoch + 1, 0, 0});
      return std::nullopt;
    }
    std::shared_ptr<BatchData> batch = feed->take(next);
    if (batch->device) batch->device->use_on(options.stream);
    ++next.step;
    yielded = true;
    restored = false;
    return Batch(std::move(batch));
  }

  Options options;
  const pid_t owner = getpid();
  std::unique_ptr<Feed> feed;
  detail::RankPost post;
  std::optional<RanksFile> other_ranks;

  Position next;          // the batch to yield next
  bool yielded = false;   // the running loop has yielded, so a new one starts the next epoch
  bool restored = false;  // `next` is as load_state_dict left it
  int64_t loop = 0;       // tells iterators whether theirs is still the running loop
};

Loader::Loader(const Spec& spec, const Options& options)
    : impl_(std::make_unique<Impl>(spec.impl_->message, options)) {}

Loader::Loader(Loader&& other) noexcept = default;

Loader& Loader::operator=(Loader&& other) noexcept {
  const Loader previous(std::move(*this));
  impl_ = std::move(other.impl_);
  return *this;
}

Loader::~Loader() {
  // A forked child must leave the parent's stream and daemon as they are.
  if (impl_ && impl_->owner != getpid()) std::ignore = impl_.release();
}

Loader::Iterator Loader::begin() {
  impl_->go_to(impl_->yielded ? Position{impl_->next.epoch + 1, 0, 0} : impl_->next, impl_->restored);
  Iterator iterator(impl_.get(), impl_->loop);
  ++iterator;
  return iterator;
}

Loader::Iterator& Loader::Iterator::operator++() {
  if (loop_ != loader_->loop) {
    fail(ErrorCode::kUsage,
         "this loop has ended, or another loop, set_epoch, seek or load_state_dict has replaced it; start a new one");
  }
  batch_.reset();  // first, so that its slot can serve the next fetch
  batch_ = loader_->advance();
  return *this;
}

int64_t Loader::size() const { return impl_->feed->contents().schedule.steps(0); }
int64_t Loader::samples() const { return impl_->feed->contents().schedule.samples; }
const std::vector<std::string>& Loader::subjects() const { return impl_->feed->contents().subjects; }
std::string_view Loader::transport() const { return impl_->feed->contents().shared_memory ? "shm" : "grpc"; }
int64_t Loader::epoch() const { return impl_->next.epoch; }

void Loader::set_epoch(int64_t epoch) {
  check_epoch(epoch);
  if (!impl_->restored || epoch != impl_->next.epoch) impl_->go_to({epoch, 0, 0});
}

void Loader::seek(int64_t epoch, int64_t step) {
  check_epoch(epoch);
  if (step < 0 || step >= size()) {
    fail(ErrorCode::kUsage, "step {}: an epoch has {} steps; give one from 0 to {}", step, size(), size() - 1);
  }
  impl_->go_to({epoch, 0, step});
}

std::string Loader::state_dict() const {
  return state_to_json(
      {impl_->next.epoch, impl_->feed->contents().schedule.consumed(impl_->next), impl_->feed->contents().digests});
}

void Loader::load_state_dict(const std::string& state) {
  const LoaderState loaded = state_from_json(state, impl_->feed->contents().digests, samples());
  impl_->go_to({loaded.epoch, loaded.consumed, 0}, true);
}

const std::vector<std::string>& detail::stitch_plans(const Loader& loader) {
  return loader.impl_->feed->contents().stitch_plans;
}

const detail::RankPost& detail::rank_post(const Loader& loader) { return loader.impl_->post; }

void Loader::set_stream(void* stream) { impl_->options.stream = stream; }

DaemonMemory Loader::daemon_memory() const {
  require_unforked();
  const v1::Status status = impl_->feed->daemon_status();
  return {status.rss(), status.peak_rss(), status.memory_budget()};
}

}  // namespace patchfeed
