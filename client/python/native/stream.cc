#include "stream.h"

#include <unistd.h>

namespace patchfeed::python {
namespace {

struct StillWaiting : std::exception {};

}  // namespace

Stream::Stream(const Spec& spec, Options options) : owner_(getpid()) {
  options.on_wait = [this, while_opening = std::move(options.on_wait)] {
    if (loader_) throw StillWaiting();
    while_opening();
  };
  loader_.emplace(spec, options);
}

std::unique_lock<std::mutex> Stream::lock() {
  // Checked first, since a child's copy of the mutex may be locked for ever.
  if (getpid() != owner_) {
    throw Error(ErrorCode::kUsage,
                "a loader works only in the process that opened it, and this is a forked child; loop over it in the "
                "parent, and give a DataLoader around it num_workers=0");
  }
  // Without the turnstile, a thread that polls for a batch could keep the mutex from all others.
  const std::lock_guard turn(turnstile_);
  return std::unique_lock(mutex_);
}

void Stream::use(const std::function<void(Loader&)>& work) {
  const std::unique_lock held = lock();
  if (!loader_) throw Error(ErrorCode::kUsage, "the loader is closed; use it inside its with block, or open a new one");
  work(*loader_);
}

Stream::Step Stream::step(Loop& loop, void* cuda_stream) {
  Step result;
  try {
    use([&](Loader& loader) {
      if (!loop.ended_) {
        loader.set_stream(cuda_stream);
        if (loop.iterator_) {
          ++*loop.iterator_;
        } else {
          loop.iterator_ = loader.begin();
        }
        loop.ended_ = *loop.iterator_ == Loader::end();
      }
      result.ended = loop.ended_;
      // Moved, so that the batch dies with Python's last reference to it.
      if (!result.ended) result.batch = std::move(**loop.iterator_);
    });
  } catch (const StillWaiting&) {
    return {};
  }
  return result;
}

std::string Stream::state() {
  const std::unique_lock held = lock();
  return loader_ ? loader_->state_dict() : state_at_close_;
}

void Stream::close() {
  if (getpid() != owner_) return;
  const std::unique_lock held = lock();
  if (loader_) state_at_close_ = loader_->state_dict();
  loader_.reset();
}

}  // namespace patchfeed::python
