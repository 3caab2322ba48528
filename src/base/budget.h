#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>

namespace patchfeed {

// The daemon's memory, in bytes. Streams reserve what they cannot do without; caches borrow the rest and give it
// back when a reservation needs it. Thread-safe. It must outlive its shares.
class Budget {
 public:
  // Returns its bytes when it dies.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept;
    Share& operator=(Share&& other) noexcept;
    ~Share();
    [[nodiscard]] int64_t bytes() const { return bytes_; }

   private:
    friend class Budget;
    Share(Budget* budget, int64_t* account, int64_t bytes) : budget_(budget), account_(account), bytes_(bytes) {}
    Budget* budget_ = nullptr;
    int64_t* account_ = nullptr;
    int64_t bytes_ = 0;
  };

  explicit Budget(int64_t total) : total_(total) {}

  // Returns once borrowers have made room. Throws kResources, with `what`, the bytes needed and free, and `remedy`.
  Share reserve(int64_t bytes, std::string_view what, std::string_view remedy = "raise --memory");
  std::optional<Share> try_reserve(int64_t bytes);
  std::optional<Share> try_borrow(int64_t bytes);

  // `reclaim` ends one loan, or returns false if all are in use for the moment. Set it before other threads run.
  void set_reclaimer(std::function<bool()> reclaim) { reclaim_ = std::move(reclaim); }

  [[nodiscard]] int64_t total() const { return total_; }
  // What a reservation could get now.
  [[nodiscard]] int64_t unreserved() const;
  [[nodiscard]] int64_t borrowed() const;

 private:
  const int64_t total_;
  std::function<bool()> reclaim_;
  mutable std::mutex mutex_;
  int64_t reserved_ = 0;
  int64_t borrowed_ = 0;
};

}  // namespace patchfeed
