#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "base/reporter.h"
#include "progress_bar.h"

namespace patchfeed::cli {

// Progress and warnings, on stderr.
class TerminalReporter final : public Reporter {
 public:
  void progress(std::string_view task, int64_t done, int64_t total) override;
  void warn(const std::string& message) override;
  // Wipes the progress bar, for results to follow.
  void clear();

 private:
  std::mutex mutex_;
  ProgressBar bar_;
};

// Whether stdout is a terminal that knows escape sequences.
bool is_screen();

enum class Color { kRed = 31, kGreen = 32, kYellow = 33 };
// For stdout: coloured if that is a screen and NO_COLOR is not set.
std::string colored(Color color, std::string_view text);

// To stdout in columns, every cell made printable. `sides` has '<' or '>' for each column.
using Table = std::vector<std::vector<std::string>>;
void print_table(const Table& rows, std::string_view sides, std::string_view indent = "");

// "1 error", "2 errors"
std::string counted(int64_t count, std::string_view noun);
// "33.0%"
std::string percent_text(double share);

}  // namespace patchfeed::cli
