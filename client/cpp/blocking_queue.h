#pragma once

#include <grpcpp/completion_queue.h>

#include <condition_variable>
#include <mutex>

namespace patchfeed {

// Lets several threads each wait for an asynchronous gRPC operation of their own. One of them polls for all.
class BlockingQueue {
 public:
  // One operation at a time uses it, and it outlives that.
  struct Tag {
    bool is_pending = false;
    bool ok = true;
  };

  BlockingQueue() = default;
  BlockingQueue(const BlockingQueue&) = delete;
  BlockingQueue& operator=(const BlockingQueue&) = delete;
  // Every operation must have been waited for.
  ~BlockingQueue() { queue_.Shutdown(); }

  grpc::CompletionQueue* get() { return &queue_; }

  // What to give to the operation that starts now.
  void* begin(Tag& tag) {
    const std::scoped_lock lock(mutex_);
    tag.is_pending = true;
    return &tag;
  }

  // Whether the tag's last operation succeeded.
  bool wait(const Tag& tag) {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !tag.is_pending || !is_polled_; });
      if (!tag.is_pending) return tag.ok;
      is_polled_ = true;
      lock.unlock();
      void* done = nullptr;
      bool ok = false;
      queue_.Next(&done, &ok);
      lock.lock();
      *static_cast<Tag*>(done) = {.is_pending = false, .ok = ok};
      is_polled_ = false;
      changed_.notify_all();
    }
  }

 private:
  grpc::CompletionQueue queue_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_polled_ = false;
};

}  // namespace patchfeed
