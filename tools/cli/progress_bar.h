#pragma once

#include <cstdint>
#include <string_view>

namespace patchfeed::cli {

// Draws on stderr, and only if that is a terminal. It wipes its line when it dies.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void show(std::string_view task, int64_t done, int64_t total);
  void clear();

 private:
  bool on_terminal_;
  bool drawn_ = false;
  int64_t next_draw_;
};

}  // namespace patchfeed::cli
