#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/budget.h"
#include "base/function_ref.h"
#include "base/system.h"

namespace patchfeed {

// Names by the million, each with some bytes of the caller's, at 16 bytes each beyond their text. It takes its memory
// from the budget as it grows, and throws kResources. One thread only.
class NameList {
 public:
  // `what` is for that error.
  NameList(Budget& budget, std::string what) : budget_(&budget), what_(std::move(what)) {}

  void add(std::string_view name, std::string_view payload = {});
  // In byte order. Equal names come in no order.
  void sort();
  // The same, keeping one of each name.
  void sort_unique() {
    sort();
    drop_repeats();
  }
  // It must be sorted.
  void drop_repeats();
  // `drops` gets each place as it was before the call. Returns how many it dropped.
  int64_t erase_if(FunctionRef<bool(int64_t)> drops);

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::string_view name(int64_t place) const;
  [[nodiscard]] std::string_view payload(int64_t place) const;
  // It must be sorted.
  [[nodiscard]] std::optional<int64_t> find(std::string_view name) const;
  [[nodiscard]] bool contains(std::string_view name) const { return find(name).has_value(); }

 private:
  struct Memory {
    Budget::Share share;
    Mapping mapping;
  };
  Memory allocate(int64_t bytes);
  [[nodiscard]] std::span<const char*> entries() const;

  Budget* budget_;
  std::string what_;
  std::vector<Memory> blocks_;
  std::span<std::byte> room_;  // in the last block
  Memory entries_;
  int64_t size_ = 0;
};

// The first few of many names, for a message.
class FirstNames {
 public:
  explicit FirstNames(size_t limit = 16) : limit_(limit) {}

  // `name` is called only if it is kept.
  void add(FunctionRef<std::string()> name) {
    if (count_++ < limit_) names_.push_back(name());
  }
  [[nodiscard]] size_t count() const { return count_; }
  // As list_text gives for them all.
  [[nodiscard]] std::string text() const;

 private:
  size_t limit_;
  size_t count_ = 0;
  std::vector<std::string> names_;
};

}  // namespace patchfeed
