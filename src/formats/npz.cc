#include "base/error.h"
#include "formats/format.h"
#include "formats/header_fields.h"
#include "formats/npy.h"

// A ZIP archive of NPY files. Offsets are those of PKWARE's APPNOTE.TXT.
namespace patchfeed {
namespace {

constexpr int64_t kMaxDirectoryBytes = 16 * kMiB;
constexpr std::string_view kExtension = ".npy";
constexpr std::string_view kLocalHeader = "PK\x03\x04";
constexpr std::string_view kEndRecord = "PK\x05\x06";

[[noreturn]] void fail_damaged(const Probe& probe) {
  fail(ErrorCode::kData, "{}: the ZIP archive is truncated or damaged; copy or write the file again", probe.name.file);
}

// The `length` bytes at `offset`, which must start with `signature`.
std::string read_record(const Probe& probe, uint64_t offset, int64_t length, std::string_view signature) {
  if (offset > kMaxCount) fail_damaged(probe);
  std::string record = probe.file->read_text(static_cast<int64_t>(offset), length);
  if (std::ssize(record) < length || !record.starts_with(signature)) fail_damaged(probe);
  return record;
}

std::string read_directory(const Probe& probe) {
  constexpr int64_t kEndBytes = 22;
  constexpr int64_t kLocatorBytes = 20;
  constexpr int64_t kMaxTail = kLocatorBytes + kEndBytes + 0xffff;  // a comment may follow the record
  probe.require_unpacked("NPZ");
  const std::string tail = probe.file->read_text(std::max<int64_t>(0, probe.file->size() - kMaxTail), kMaxTail);
  const size_t end = tail.size() < kEndBytes ? std::string::npos : tail.rfind(kEndRecord, tail.size() - kEndBytes);
  if (end == std::string::npos) fail_damaged(probe);
  const HeaderFields fields(tail, false);
  uint64_t size = fields.get<uint32_t>(end + 12);
  uint64_t offset = fields.get<uint32_t>(end + 16);
  if (end >= kLocatorBytes && tail.compare(end - kLocatorBytes, 4, "PK\x06\x07") == 0) {
    const std::string record = read_record(probe, fields.get<uint64_t>(end - kLocatorBytes + 8), 56, "PK\x06\x06");
    size = HeaderFields(record, false).get<uint64_t>(40);
    offset = HeaderFields(record, false).get<uint64_t>(48);
  }
  if (size > kMaxDirectoryBytes) {
    fail(ErrorCode::kData, "{}: its ZIP directory exceeds the limit of {}; split the archive", probe.name.file,
         bytes_text(kMaxDirectoryBytes));
  }
  probe.memory.grow_to(static_cast<int64_t>(size));
  return read_record(probe, offset, static_cast<int64_t>(size), "");
}

struct Member {
  std::string_view name;
  std::string_view record;  // its fixed fields
  std::string_view extra;
};

void for_each_member(const Probe& probe, std::string_view directory, FunctionRef<void(const Member&)> visit) {
  constexpr size_t kFixedBytes = 46;
  while (!directory.empty()) {
    if (directory.size() < kFixedBytes || !directory.starts_with("PK\x01\x02")) fail_damaged(probe);
    const HeaderFields fields(directory, false);
    const size_t name_size = fields.get<uint16_t>(28);
    const size_t extra_size = fields.get<uint16_t>(30);
    const size_t size = kFixedBytes + name_size + extra_size + fields.get<uint16_t>(32);
    if (size > directory.size()) fail_damaged(probe);
    visit({directory.substr(kFixedBytes, name_size), directory.substr(0, kFixedBytes),
           directory.substr(kFixedBytes + name_size, extra_size)});
    directory.remove_prefix(size);
  }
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

DenseData stream_of(const Probe& probe, const Member& member) {
  const HeaderFields fields(member.record, false);
  std::string_view wide = zip64_values(member.extra);
  const auto size_field = [&](size_t offset) {
    uint64_t value = fields.get<uint32_t>(offset);
    if (value == UINT32_MAX && wide.size() >= 8)
      value = HeaderFields(std::exchange(wide, wide.substr(8)), false).get<uint64_t>(0);
    if (value > kMaxCount) fail_damaged(probe);
    return static_cast<int64_t>(value);
  };
  size_field(24);  // the unpacked size
  const int64_t packed_size = size_field(20);
  const int64_t header_offset = size_field(42);
  const int method = fields.get<uint16_t>(10);
  const bool encrypted = (fields.get<uint16_t>(8) & 1U) != 0;
  if (encrypted || (method != 0 && method != 8 && method != 12)) {
    fail(ErrorCode::kData, "{}: {} is not supported; write it again with numpy.savez", probe.name.text(),
         encrypted ? "encryption" : fmt::format("ZIP compression method {}", method));
  }
  const std::string local = read_record(probe, header_offset, 30, kLocalHeader);
  const HeaderFields local_fields(local, false);
  const int64_t start = header_offset + 30 + local_fields.get<uint16_t>(26) + local_fields.get<uint16_t>(28);
  if (start + packed_size > probe.file->size()) fail_damaged(probe);
  const Packing packing = method == 8 ? Packing::kDeflate : Packing::kBzip2;
  return {probe.file, 0, method == 0 ? Packing::kNone : packing, start, packed_size, fields.get<uint32_t>(16)};
}

std::vector<std::string> list_npz(const Probe& probe) {
  std::vector<std::string> arrays;
  bool zarr = false;
  for_each_member(probe, read_directory(probe), [&](const Member& member) {
    const std::string_view name = member.name;
    if (name.ends_with(kExtension)) {
      probe.memory.add(128 + std::ssize(name));
      arrays.push_back(fmt::format("/{}", name.substr(0, name.size() - kExtension.size())));
    }
    zarr = zarr || name.ends_with("zarr.json") || name.ends_with(".zarray");
  });
  if (zarr && arrays.empty()) {
    fail(ErrorCode::kData, "{}: is Zarr in a ZIP archive, which patchfeed does not read; unzip it", probe.name.file);
  }
  return arrays;
}

std::unique_ptr<Volume> open_npz(const Probe& probe) {
  const std::string wanted = probe.name.inner.substr(1) + std::string(kExtension);
  std::optional<DenseData> stream;
  // Of members with the same name the last counts, as in Python's zipfile.
  for_each_member(probe, read_directory(probe), [&](const Member& member) {
    if (member.name == wanted) stream = stream_of(probe, member);
  });
  if (!stream) {
    fail(ErrorCode::kData, "{}: has no array {}; name one of {}", probe.name.file, probe.name.inner,
         list_text(list_npz(probe)));
  }
  return open_npy_stream(probe.storage, probe.name.text(), *stream, "NPZ");
}

}  // namespace

const Format kNpzFormat{
    "NPZ",
    [](const Probe& probe) { return probe.head.starts_with(kLocalHeader) || probe.head.starts_with(kEndRecord); },
    open_npz, list_npz};

}  // namespace patchfeed
