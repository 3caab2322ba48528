#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/budget.h"

namespace patchfeed {

// The memory that reading a header takes, reserved before it is allocated and given back when this dies. So let it
// outlive what it pays for. Small headers are covered by the daemon's own allowance. Large ones take turns, so that
// many threads need no more than one does. One thread only.
class HeaderMemory {
 public:
  // `name` is for messages.
  HeaderMemory(Budget& budget, std::string name) : budget_(&budget), name_(std::move(name)) {}
  HeaderMemory(HeaderMemory&&) = default;
  HeaderMemory& operator=(HeaderMemory&&) = default;
  ~HeaderMemory();

  // These may wait, and throw kResources.
  void add(int64_t bytes) { grow_to(bytes_ + bytes); }
  void grow_to(int64_t bytes);

  [[nodiscard]] int64_t bytes() const { return bytes_; }
  [[nodiscard]] Budget& budget() const { return *budget_; }

 private:
  Budget* budget_;
  std::string name_;
  int64_t bytes_ = 0;
  int64_t reserved_ = 0;
  bool asked_for_turn_ = false;
  std::unique_lock<std::recursive_timed_mutex> turn_;
  std::vector<Budget::Share> shares_;
};

}  // namespace patchfeed
