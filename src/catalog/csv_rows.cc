#include "catalog/csv_rows.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kBufferBytes = 64 * kKiB;
constexpr size_t kMaxRowBytes = 256 * kKiB;
constexpr size_t kMaxColumns = 16384;
constexpr int kEnd = -1;

void trim_cell(std::string& cell) {
  // The no-break space comes along when text is pasted.
  constexpr std::array<std::string_view, 3> kSpaces{" ", "\t", "\u00a0"};
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      if (cell.starts_with(space)) cell.erase(0, space.size());
      if (cell.ends_with(space)) cell.resize(cell.size() - space.size());
    }
  }
}

}  // namespace

int CsvRows::peek() {
  while (position_ == buffer_.size() && offset_ < file_->size()) {
    const int64_t start = std::exchange(offset_, std::min(offset_ + kBufferBytes, file_->size()));
    buffer_ = decoder_.decode(file_->read_text(start, kBufferBytes), offset_ == file_->size());
    position_ = 0;
  }
  return position_ < buffer_.size() ? static_cast<uint8_t>(buffer_[position_]) : kEnd;
}

// Any line ending comes as one '\n'.
int CsvRows::take() {
  const int c = peek();
  if (c == kEnd) return c;
  ++position_;
  if (c == '\r' && peek() == '\n') ++position_;
  if (c != '\r' && c != '\n') return c;
  ++line_;
  return '\n';
}

bool CsvRows::read_quoted(std::string& cell, int64_t line) {
  for (int c = take(); c != '"' || peek() == '"'; c = take()) {
    if (c == kEnd || cell.size() > kMaxRowBytes) {
      if (is_probe_) return false;
      fail(ErrorCode::kData, "{}:{}: a quote is never closed; close or remove it", file_->name(), line);
    }
    cell += static_cast<char>(c == '"' ? take() : c);
  }
  return true;
}

bool CsvRows::read_row(CsvRow& row) {
  row.cells.assign(1, "");
  row.line = line_;
  if (peek() == kEnd) return false;
  size_t bytes = 0;
  for (int c = take(); c != '\n' && c != kEnd; c = take()) {
    std::string& cell = row.cells.back();
    if (c == delimiter_) {
      row.cells.emplace_back();
    } else if (c == '"' && cell.find_first_not_of(' ') == std::string::npos) {
      if (!read_quoted(cell, row.line)) return false;
      bytes += cell.size();
    } else if (c != '\x1a') {  // Old programs end a file with it.
      cell += static_cast<char>(c);
    }
    if (c == 0 || ++bytes > kMaxRowBytes || row.cells.size() > kMaxColumns) {
      fail(ErrorCode::kData, "{}:{}: this is no row of a table; save the file as CSV in UTF-8", file_->name(),
           row.line);
    }
  }
  for (std::string& cell : row.cells) trim_cell(cell);
  return true;
}

bool CsvRows::next(CsvRow& row) {
  while (read_row(row)) {
    if (!std::ranges::all_of(row.cells, &std::string::empty)) return true;
  }
  return false;
}

void CsvRows::skip_to(int64_t line, CsvRow& row) {
  while (next(row) && row.line < line) {
  }
}

}  // namespace patchfeed
