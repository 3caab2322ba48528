#include "formats/zip.h"

#include "base/box.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/header_fields.h"

// Offsets are those of PKWARE's APPNOTE.TXT.
namespace patchfeed::zip {
namespace {

constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kEndRecord = "PK\x05\x06";
constexpr size_t kFixedBytes = 46;  // of an entry in the directory

[[noreturn]] void fail_damaged(const File& file) {
  fail(ErrorCode::kData, "{}: the ZIP archive is truncated or damaged; copy or write the file again", file.name());
}

// The `length` bytes at `offset`, which must start with `signature`.
std::string read_record(const File& file, uint64_t offset, int64_t length, std::string_view signature) {
  if (offset > kMaxCount) fail_damaged(file);
  std::string record = file.read_text(static_cast<int64_t>(offset), length);
  if (std::ssize(record) < length || !record.starts_with(signature)) fail_damaged(file);
  return record;
}

// Where it starts and ends.
std::pair<int64_t, int64_t> find_directory(const File& file) {
  constexpr int64_t kEndBytes = 22;
  constexpr int64_t kLocatorBytes = 20;
  constexpr int64_t kMaxTail = kLocatorBytes + kEndBytes + 0xffff;  // a comment may follow the record
  const std::string tail = file.read_text(std::max<int64_t>(0, file.size() - kMaxTail), kMaxTail);
  const size_t end = tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEndRecord, tail.size() - kEndBytes);
  if (end == std::string::npos) fail_damaged(file);
  const HeaderFields fields(tail, false);
  uint64_t size = fields.get<uint32_t>(end + 12);
  uint64_t offset = fields.get<uint32_t>(end + 16);
  if (end >= kLocatorBytes && tail.compare(end - kLocatorBytes, 4, "PK\x06\x07") == 0) {
    const std::string record = read_record(file, fields.get<uint64_t>(end - kLocatorBytes + 8), 56, "PK\x06\x06");
    size = HeaderFields(record, false).get<uint64_t>(40);
    offset = HeaderFields(record, false).get<uint64_t>(48);
  }
  if (size > kMaxCount || offset > kMaxCount || static_cast<int64_t>(offset + size) > file.size()) fail_damaged(file);
  return {offset, offset + size};
}

// The 64-bit values of those fields that overflowed 32 bits, in order.
std::string_view zip64_values(std::string_view extra) {
  while (extra.size() >= 4) {
    const HeaderFields fields(extra, false);
    const std::string_view content = extra.substr(4, fields.get<uint16_t>(2));
    if (fields.get<uint16_t>(0) == 1) return content;
    extra.remove_prefix(4 + content.size());
  }
  return {};
}

Entry entry_of(const File& file, const HeaderFields& fields, std::string_view extra) {
  std::string_view wide = zip64_values(extra);
  const auto size_field = [&](size_t offset) {
    uint64_t value = fields.get<uint32_t>(offset);
    if (value == UINT32_MAX && wide.size() >= 8)
      value = HeaderFields(std::exchange(wide, wide.substr(8)), false).get<uint64_t>(0);
    if (value > kMaxCount) fail_damaged(file);
    return static_cast<int64_t>(value);
  };
  Entry entry{.crc32 = fields.get<uint32_t>(16), .method = fields.get<uint16_t>(10)};
  entry.size = size_field(24);
  entry.packed_size = size_field(20);
  entry.header_offset = size_field(42);
  if ((fields.get<uint16_t>(8) & 1U) != 0) entry.method = Entry::kEncrypted;
  return entry;
}

// Returns the bytes of those that are whole in `piece`.
int64_t visit_entries(const File& file, std::string_view piece,
                      FunctionRef<void(std::string_view, const Entry&)> visit) {
  std::string_view rest = piece;
  while (rest.size() >= kFixedBytes) {
    if (!rest.starts_with("PK\x01\x02")) fail_damaged(file);
    const HeaderFields fields(rest, false);
    const size_t name_size = fields.get<uint16_t>(28);
    const size_t extra_size = fields.get<uint16_t>(30);
    const size_t size = kFixedBytes + name_size + extra_size + fields.get<uint16_t>(32);
    if (size > rest.size()) break;
    visit(rest.substr(kFixedBytes, name_size),
          entry_of(file, fields, rest.substr(kFixedBytes + name_size, extra_size)));
    rest.remove_prefix(size);
  }
  return std::ssize(piece) - std::ssize(rest);
}

}  // namespace

std::string Entry::method_text() const {
  return method == kEncrypted ? "encryption" : fmt::format("ZIP compression method {}", method);
}

bool starts_archive(std::string_view head) { return head.starts_with(kLocalHeader) || head.starts_with(kEndRecord); }

void for_each_entry(const File& file, FunctionRef<void(std::string_view, const Entry&)> visit) {
  constexpr int64_t kPieceBytes = 256 * kKiB;  // more than the longest entry
  for (auto [at, end] = find_directory(file); at < end;) {
    const int64_t taken = visit_entries(file, read_record(file, at, std::min(kPieceBytes, end - at), ""), visit);
    if (taken == 0) fail_damaged(file);
    at += taken;
  }
}

Extent bytes_of(const std::shared_ptr<const File>& file, const Entry& entry) {
  constexpr int64_t kLocalBytes = 30;
  const std::string local = read_record(*file, entry.header_offset, kLocalBytes, kLocalHeader);
  const HeaderFields fields(local, false);
  const int64_t start = entry.header_offset + kLocalBytes + fields.get<uint16_t>(26) + fields.get<uint16_t>(28);
  if (start + entry.packed_size > file->size()) fail_damaged(*file);
  return {file, start, entry.packed_size};
}

}  // namespace patchfeed::zip
