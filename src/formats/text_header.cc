#include "formats/text_header.h"

#include "base/error.h"
#include "formats/attributes.h"
#include "formats/place.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

// Fills in the one %d, %3d or %03d. A pattern from a file must never reach printf.
std::optional<std::string> numbered_name(std::string_view pattern, int64_t number) {
  const size_t percent = pattern.find('%');
  const size_t letter = pattern.find_first_not_of("0123456789.", percent + 1);
  if (pattern.size() > 1024 || percent == std::string_view::npos || letter == std::string_view::npos ||
      std::string_view("diu").find(pattern[letter]) == std::string_view::npos) {
    return std::nullopt;
  }
  const std::string_view flags = pattern.substr(percent + 1, letter - percent - 1);
  const int width = std::clamp(parse_number<int>(flags.substr(flags.find('.') + 1)).value_or(1), 1, 20);
  const bool zeros = flags.starts_with('0') || flags.find('.') != std::string_view::npos;
  const std::string digits = zeros ? fmt::format("{:0{}}", number, width) : fmt::format("{:{}}", number, width);
  return fmt::format("{}{}{}", pattern.substr(0, percent), digits, pattern.substr(letter + 1));
}

}  // namespace

TextHeader::TextHeader(const Probe& probe, std::string_view format)
    : probe_(probe), format_(format), text_(probe.head) {
  probe.require_unpacked(format);
}

std::optional<std::string> TextHeader::next_line() {
  size_t end = text_.find('\n', position_);
  while (end == std::string::npos && std::ssize(text_) < probe_.file->size()) {
    if (std::ssize(text_) >= kMaxBytes) fail_header("is longer than 1 MiB");
    const int64_t length = std::min(4 * std::ssize(text_), kMaxBytes);
    probe_.memory.add(3 * length);
    text_ = probe_.read_head(length);
    end = text_.find('\n', position_);
  }
  if (position_ == std::ssize(text_)) return std::nullopt;
  std::string line = text_.substr(position_, end - position_);
  position_ = std::min(position_ + std::ssize(line) + 1, std::ssize(text_));
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

void TextHeader::set(std::string_view key, std::string_view value) {
  std::string plain = lowercase(trim(key));
  std::erase(plain, ' ');
  // A value may be cut into words, each of which takes more than its letters.
  probe_.memory.add(128 + std::ssize(key) + 32 * std::ssize(value));
  fields_[plain] = trim(value);
}

std::string_view TextHeader::text(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (const auto found = fields_.find(key); found != fields_.end()) return found->second;
  }
  return {};
}

int64_t TextHeader::integer(const char* key, int64_t otherwise) const {
  const std::string_view value = text({key});
  const std::optional<int64_t> number = value.empty() ? otherwise : parse_number<int64_t>(value);
  if (!number || *number < -1 || *number > kMaxCount) fail_header(fmt::format("has an invalid '{}'", key));
  return *number;
}

std::vector<double> TextHeader::numbers(std::string_view value, size_t count) const {
  std::vector<double> found;
  const std::vector<std::string_view> items = words(value, " \t,()");
  for (const std::string_view item : items) {
    if (const auto number = parse_number<double>(item)) found.push_back(*number);
  }
  if (!items.empty() && (items.size() != count || found.size() != count)) {
    fail_header(fmt::format("has '{}' where {} numbers belong", value.substr(0, 64), count));
  }
  return found;
}

Coords TextHeader::shape(const char* rank_key, const char* sizes_key) const {
  const std::vector<std::string_view> sizes = words(text({sizes_key}));
  if (sizes.empty() || std::ssize(sizes) != integer(rank_key, 0)) {
    fail_header(fmt::format("has no '{}' that fits its '{}'", sizes_key, rank_key));
  }
  Coords result;
  for (size_t i = sizes.size(); i-- > 0;)
    add_axis(result, parse_number<int64_t>(sizes[i]).value_or(-1), probe_.name.file);
  return result;
}

std::vector<std::string> TextHeader::data_file_names(std::string_view value) {
  const std::vector<std::string_view> items = words(value);
  std::vector<std::string> names;
  const auto add = [&](std::string_view name) {
    if (std::ssize(names) == kMaxDataFiles) fail_header(fmt::format("names more than {} data files", kMaxDataFiles));
    probe_.memory.add(Probe::kBytesForAFile + 3 * std::ssize(name));
    names.emplace_back(name);
  };
  if (!items.empty() && items.size() <= 2 && items[0] == "LIST") {
    while (const std::optional<std::string> line = next_line()) {
      if (!trim(*line).empty()) add(trim(*line));
    }
    return names;
  }
  if (items.size() < 3 || !numbered_name(items[0], 0)) return {std::string(value)};
  const std::optional<int> first = parse_number<int>(items[1]);
  const std::optional<int> last = parse_number<int>(items[2]);
  const std::optional<int> step = items.size() > 3 ? parse_number<int>(items[3]) : 1;
  if (!first || !last || !step || *step == 0) fail_header("has a malformed range of data files");
  for (int64_t number = *first; *step > 0 ? number <= *last : number >= *last; number += *step) {
    add(numbered_name(items[0], number).value_or(""));
    // A range that lies ends at its first missing file.
    (void)probe_.open_beside(names.back());
  }
  return names;
}

int64_t TextHeader::bytes_in_each(const ArrayInfo& info, size_t count) const {
  const int64_t bytes = info.checked_bytes(probe_.name.file);
  // Each file holds whole slabs of one axis, so the count is the product of the slower axes and a divisor of that one.
  auto rest = static_cast<int64_t>(count);
  for (const int64_t length : info.shape) {
    if (rest > 0 && length % rest == 0) return bytes / static_cast<int64_t>(count);
    if (length == 0 || rest % length != 0) break;
    rest /= length;
  }
  fail_header(fmt::format("names {} data files, which do not divide the shape {}", count, shape_text(info.shape)));
}

void TextHeader::fail_header(std::string_view cause) const {
  fail(ErrorCode::kData, "{}: the {} header {}; correct it, or write the file again", probe_.name.file, format_, cause);
}

void set_affine(const TextHeader& header, const std::vector<std::vector<double>>& steps,
                const std::vector<double>& origin, std::array<double, 3> signs, ArrayInfo& info) {
  info.frame = frame_named(header.text({"patchfeed_frame"})).value_or(Frame::kPatient);
  if (info.frame != Frame::kPatient) signs = {1, 1, 1};
  Affine affine{};
  for (size_t row = 0; row < 3; ++row) {
    for (size_t column = 0; column < 3; ++column) {
      const bool given = column < steps.size() && row < steps[column].size();
      affine[row][column] = signs[row] * (given ? steps[column][row] : static_cast<double>(row == column));
    }
    affine[row][3] = row < origin.size() ? signs[row] * origin[row] : 0;
  }
  info.affine = steps.size() == 2 ? flattened(affine) : affine;
  info.is_placeholder = looks_like_placeholder(*info.affine);
}

}  // namespace patchfeed
