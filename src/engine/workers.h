#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "engine/scratch_pool.h"

namespace patchfeed {

// The TBB threads that compute for all streams, and their scratch. Thread-safe.
class Workers {
 public:
  // A worker's read buffer, stack and allocator.
  static constexpr int64_t kBytesPerThread = int64_t{768} << 10;

  Workers(Storage& storage, int threads);
  // Waits for all tasks.
  ~Workers();

  [[nodiscard]] int threads() const { return threads_; }
  // Those with no task now.
  [[nodiscard]] int64_t idle() const;
  // Tasks start in about the order of their arrival. They must neither throw nor wait for a store.
  void enqueue(std::function<void()> task);
  // All streams that need this much scratch share one pool. Throws kResources.
  std::shared_ptr<ScratchPool> scratch(int64_t bytes);

 private:
  struct Arena;

  Storage& storage_;
  int threads_;
  std::unique_ptr<Arena> arena_;
  std::mutex pools_mutex_;
  std::map<int64_t, std::weak_ptr<ScratchPool>> pools_;
  const std::shared_ptr<const void> pool_count_ = std::make_shared<char>();
};

}  // namespace patchfeed
