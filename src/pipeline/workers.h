#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>

namespace patchfeed {

// The TBB threads that fill batches for all streams. Thread-safe.
class Workers {
 public:
  explicit Workers(int threads);
  // Wait for every future first.
  ~Workers();

  [[nodiscard]] int threads() const { return threads_; }
  // A worker's read buffer, stack and allocator.
  static constexpr int64_t kBytesPerThread = int64_t{768} << 10;

  // Runs run(0) .. run(units - 1), starting none before all units submitted earlier have started. The future ends
  // with the last of them, and holds the failure of the lowest unit that had one.
  std::future<void> submit(int64_t units, std::function<void(int64_t)> run);

 private:
  struct State;
  int threads_;
  std::unique_ptr<State> state_;
};

}  // namespace patchfeed
