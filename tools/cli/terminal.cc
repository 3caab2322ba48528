#include "terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/system.h"
#include "base/text.h"

namespace patchfeed::cli {

void TerminalReporter::progress(std::string_view task, int64_t done, int64_t total) {
  const std::lock_guard lock(mutex_);
  bar_.show(task, done, total);
}

void TerminalReporter::warn(const std::string& message) {
  const std::lock_guard lock(mutex_);
  bar_.clear();
  fmt::print(stderr, "patchfeed: warning: {}\n", printable(message));
}

void TerminalReporter::clear() {
  const std::lock_guard lock(mutex_);
  bar_.clear();
}

bool is_screen() { return isatty(STDOUT_FILENO) != 0 && environment("TERM") != "dumb"; }

std::string colored(Color color, std::string_view text) {
  if (!is_screen() || !environment("NO_COLOR").empty()) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(color), text);
}

void print_table(const Table& rows, std::string_view sides, std::string_view indent) {
  // fmt knows how many columns a text takes, and tells by how much it pads. None takes more than it has bytes.
  const auto width_of = [](const std::string& cell) {
    const std::string text = printable(cell);
    return 2 * std::ssize(text) - static_cast<ptrdiff_t>(fmt::formatted_size("{:{}}", text, text.size()));
  };
  std::vector<ptrdiff_t> widths(sides.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      line += (sides[i] == '<' ? printable(row[i]) + padding : padding + printable(row[i])) + "  ";
    }
    fmt::print("{}\n", line.erase(line.find_last_not_of(' ') + 1));
  }
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string percent_text(double share) {
  return share > 0 && share < 0.0005 ? "<0.1%" : fmt::format("{:.1f}%", 100 * share);
}

}  // namespace patchfeed::cli
