#pragma once

#include <array>

#include "cache/file.h"

namespace patchfeed {

inline constexpr int64_t kHugePage = int64_t{2} << 20;

// Finds out which parts of files the kernel's page cache holds in huge pages. One thread only.
class HugePages {
 public:
  [[nodiscard]] bool are_rare() const { return share_ <= 0.25; }
  // Looking costs a tenth of a read, so a thread that finds few looks only now and then.
  bool are_worth_a_look();
  // Whether the page at `offset` is one. `mapping` maps the file from `start`, that page included.
  bool holds(const File& file, int64_t offset, const Block& mapping, int64_t start);

 private:
  // The tiles of one sample ask about the same pages, so answers are kept for a moment.
  struct Answer {
    uint64_t key = 0;
    int64_t lapses_at = 0;
    bool is_huge = false;
  };
  std::array<Answer, 128> answers_{};
  double share_ = 0.5;  // of huge pages among those asked about lately
  unsigned skipped_ = 0;
};

}  // namespace patchfeed
