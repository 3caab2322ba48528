#include "dataset/csv.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "core/error.h"
#include "core/text.h"

namespace patchfeed {
namespace {

constexpr int64_t kBufferBytes = 64 * kKiB;
constexpr size_t kMaxRowBytes = 256 * kKiB;
constexpr size_t kMaxColumns = 16384;
constexpr int kMaxTitleRows = 20;
constexpr int kEnd = -1;
constexpr std::array<std::string_view, 5> kIdNames{"id", "subject", "subject_id", "case", "case_id"};

bool is_digit(char c) { return c >= '0' && c <= '9'; }

void trim(std::string& cell) {
  // With the no-break space, which comes along when text is pasted.
  constexpr std::array<std::string_view, 3> kSpaces{" ", "\t", "\xc2\xa0"};
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    for (const std::string_view space : kSpaces) {
      if (cell.starts_with(space)) cell.erase(0, space.size());
      if (cell.ends_with(space)) cell.resize(cell.size() - space.size());
    }
  }
}

void append_utf8(uint32_t code, std::string& text) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  unsigned tail = code < 0x800 ? 1 : 2;
  if (code >= 0x10000) tail = 3;
  text.push_back(static_cast<char>(0xff80U >> tail | code >> (6 * tail)));
  while (tail-- > 0) text.push_back(static_cast<char>(0x80U | (code >> (6 * tail) & 0x3fU)));
}

std::optional<size_t> find_id(const std::vector<std::string>& cells) {
  for (const std::string_view name : kIdNames) {
    const auto found = std::ranges::find(cells, name, plain_name);
    if (found != cells.end()) return found - cells.begin();
  }
  return std::nullopt;
}

std::optional<double> parse_number(std::string text) {
  if (text.starts_with("\xe2\x88\x92")) text.replace(0, 3, "-");
  std::ranges::replace(text, ',', '.');
  double number = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), last, number);
  return error == std::errc() && end == last ? std::optional(number) : std::nullopt;
}

// "1,234" and "1.234" are a thousand to some and one to others; "0,234" and "1,23" are not.
bool may_be_grouped(std::string_view text, size_t mark) {
  const size_t first = is_digit(text[0]) ? 0 : 1;
  return mark > first && mark - first <= 3 && text[first] != '0' && text.size() == mark + 4 &&
         std::ranges::all_of(text.substr(mark + 1), is_digit);
}

}  // namespace

std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char c : name) {
    if (c >= 'A' && c <= 'Z') {
      plain += static_cast<char>(c - 'A' + 'a');
    } else if (is_digit(c) || (c >= 'a' && c <= 'z') || (static_cast<unsigned char>(c) & 0x80U) != 0) {
      plain += c;
    } else if (!plain.empty() && plain.back() != '_') {
      plain += '_';
    }
  }
  if (plain.ends_with('_')) plain.pop_back();
  return plain;
}

CsvReader::CsvReader(std::shared_ptr<const File> file) : file_(std::move(file)) {
  const std::string head = file_->read_text(0, 4);
  if (head == "PK\x03\x04" || head == "\xd0\xcf\x11\xe0" || head.starts_with("\x1f\x8b")) {
    fail(ErrorCode::kData, "{}: is a workbook or an archive; save the table as CSV", file_->name());
  }
  if (head.starts_with("\xef\xbb\xbf")) first_byte_ = 3;
  if (head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff")) {
    charset_ = head[0] == '\xff' ? Charset::kUtf16Little : Charset::kUtf16Big;
    first_byte_ = 2;
  }
  constexpr std::string_view kDelimiters = ",;\t|";
  const char best = *std::ranges::max_element(kDelimiters, {}, [&](char delimiter) { return find_header(delimiter); });
  if (find_header(best).second == 0) {
    fail(ErrorCode::kData, "{}: holds no table; write a header that starts with id, and a row for each", file_->name());
  }
  probing_ = false;
  header_ = cells_;
  const auto named = [](const std::string& name) { return !name.empty(); };
  id_column_ = find_id(header_).value_or(std::ranges::find_if(header_, named) - header_.begin());
  const auto numeric = [](const std::string& name) { return parse_number(name).has_value(); };
  if (!find_id(header_) && std::ranges::any_of(header_, numeric)) {
    fail(ErrorCode::kData, "{}: has no header; add a first row that names the columns, starting with id", where());
  }
}

std::pair<bool, size_t> CsvReader::find_header(char delimiter) {
  const auto filled = [&] { return cells_.size() - std::ranges::count(cells_, ""); };
  const auto next_row = [&] {
    while (read_row()) {
      if (filled() > 0 && !cells_[0].starts_with("sep=")) return true;
    }
    return false;
  };
  rewind(delimiter);
  int widest_row = 0;
  size_t widest = 0;
  for (int row = 0; row < kMaxTitleRows && next_row(); ++row) {
    if (find_id(cells_)) return {true, filled()};
    // With no known name to go by, a title is a row of one cell above wider ones.
    if (widest < 2 && filled() > widest) std::tie(widest_row, widest) = std::pair(row, filled());
  }
  rewind(delimiter);
  for (int row = 0; row <= widest_row; ++row) next_row();
  return {false, widest};
}

void CsvReader::rewind(char delimiter) {
  delimiter_ = delimiter;
  offset_ = first_byte_;
  buffer_.clear();
  position_ = 0;
  line_ = 1;
}

void CsvReader::refill() {
  buffer_ = file_->read_text(offset_, kBufferBytes);
  position_ = 0;
  offset_ += std::ssize(buffer_);
  if (charset_ == Charset::kBytes) return;
  const std::string bytes = std::exchange(buffer_, {});
  const size_t low = charset_ == Charset::kUtf16Little ? 0 : 1;
  const auto unit = [&](size_t at) {
    return uint32_t{static_cast<uint8_t>(bytes[at + low])} | uint32_t{static_cast<uint8_t>(bytes[at + 1 - low])} << 8U;
  };
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    uint32_t code = unit(at);
    const bool opens_pair = code >> 10U == 0x36;
    if (opens_pair && at + 2 == kBufferBytes) {
      offset_ -= 2;
      break;
    }
    if (opens_pair && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3ffU) << 10U | (unit(at) & 0x3ffU));
    }
    append_utf8(code, buffer_);
  }
}

int CsvReader::peek() {
  if (position_ == buffer_.size() && offset_ < file_->size()) refill();
  return position_ < buffer_.size() ? static_cast<uint8_t>(buffer_[position_]) : kEnd;
}

// Any line ending comes as one '\n'.
int CsvReader::take() {
  const int c = peek();
  if (c == kEnd) return c;
  ++position_;
  if (c == '\r' && peek() == '\n') ++position_;
  if (c != '\r' && c != '\n') return c;
  ++line_;
  return '\n';
}

void CsvReader::read_quoted(std::string& cell) {
  for (int c = take(); c != '"' || peek() == '"'; c = take()) {
    if (c == kEnd || cell.size() > kMaxRowBytes) {
      if (probing_) return;
      fail(ErrorCode::kData, "{}: a quote is never closed; close or remove it", where());
    }
    cell += static_cast<char>(c == '"' ? take() : c);
  }
}

bool CsvReader::read_row() {
  cells_.assign(1, "");
  row_line_ = line_;
  if (peek() == kEnd) return false;
  size_t bytes = 0;
  for (int c = take(); c != '\n' && c != kEnd; c = take()) {
    std::string& cell = cells_.back();
    if (c == delimiter_) {
      cells_.emplace_back();
    } else if (c == '"' && cell.find_first_not_of(' ') == std::string::npos) {
      read_quoted(cell);
      bytes += cell.size();
    } else if (c != '\x1a') {  // with which old programs end a file
      cell += static_cast<char>(c);
    }
    if (c == 0 || ++bytes > kMaxRowBytes || cells_.size() > kMaxColumns) {
      fail(ErrorCode::kData, "{}: this is no row of a table; save the file as CSV in UTF-8", where());
    }
  }
  for (std::string& cell : cells_) trim(cell);
  return true;
}

bool CsvReader::next() {
  const auto blank = [](const std::string& cell) { return cell.empty(); };
  do {
    if (!read_row()) return false;
  } while (std::ranges::all_of(cells_, blank));
  if (cells_.size() > header_.size() && !std::all_of(cells_.begin() + std::ssize(header_), cells_.end(), blank)) {
    fail(ErrorCode::kData, "{}: has more cells than the header's {}; put quotes around cells that hold '{}'", where(),
         header_.size(), delimiter_);
  }
  cells_.resize(header_.size());
  if (cells_[id_column_].empty()) fail(ErrorCode::kData, "{}: has no id; fill it in, or delete the row", where());
  return true;
}

size_t CsvReader::column(const std::string& name, std::string_view key) const {
  const auto matches = std::ranges::count(header_, plain_name(name), plain_name);
  if (matches == 1) return std::ranges::find(header_, plain_name(name), plain_name) - header_.begin();
  fail(ErrorCode::kData, "{}: has {} column '{}', for {}; its columns are {}", file_->name(),
       matches == 0 ? "no" : "more than one", name, key, list_text(header_));
}

bool CsvReader::is_missing(size_t column) const {
  constexpr std::array<std::string_view, 6> kWords{"", "NA", "N/A", "n/a", "#N/A", "NULL"};
  return std::ranges::count(kWords, cells_[column]) > 0;
}

bool CsvReader::is_number(size_t column) const { return parse_number(cells_[column]).has_value(); }

double CsvReader::number(size_t column) {
  if (is_missing(column)) return std::numeric_limits<double>::quiet_NaN();
  const std::string& cell = cells_[column];
  const std::optional<double> value = parse_number(cell);
  const size_t mark = cell.find_first_of(".,");
  const bool has_mark = value && mark != std::string::npos;
  // The mark that goes with the delimiter is taken as decimal; the other only once a cell has shown that it is.
  const char expected = decimal_mark_ != 0 ? decimal_mark_ : (delimiter_ == ';' ? ',' : '.');
  if (has_mark && cell[mark] != expected && may_be_grouped(cell, mark)) {
    fail(ErrorCode::kData,
         "{}: {} is '{}', which may mean thousands or a fraction; save numbers plainly, with '{}' "
         "before decimals",
         where(), header_[column], cell, expected);
  }
  if (!value) {
    fail(ErrorCode::kData, "{}: {} is '{}', not a number; write it plainly, without units or thousands marks", where(),
         header_[column], cell);
  }
  if (has_mark && !may_be_grouped(cell, mark)) decimal_mark_ = cell[mark];
  return *value;
}

std::string CsvReader::where() const { return fmt::format("{}:{}", file_->name(), row_line_); }

}  // namespace patchfeed
