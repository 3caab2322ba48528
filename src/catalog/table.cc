// The file is what its writer wrote, then a Footer.
#include "catalog/table.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace patchfeed {
namespace {

struct Footer {
  ByteRange hot;
  int64_t is_complete = 0;
  Digest checksum;
};
constexpr int64_t kFooterBytes = sizeof(Footer);

// It leaves out the middle of a large table, which would take long to read.
Digest checksum_of(int descriptor, int64_t size, const Footer& footer) {
  constexpr int64_t kEndBytes = 128 * kMiB;
  Digest digest = Digest().add(size).add(bytes_of_value(footer.hot)).add(footer.is_complete);
  std::vector<std::byte> buffer(std::min(size, 64 * kKiB));
  for (int64_t offset = 0; offset < size; offset += std::ssize(buffer)) {
    if (offset == kEndBytes) offset = std::max(offset, size - kEndBytes);
    const std::span<std::byte> part = std::span(buffer).first(std::min(std::ssize(buffer), size - offset));
    digest.add(read_fully(descriptor, offset, part)).add(part);
  }
  return digest;
}

// Each thread keeps the last few that it read, so that a pass over the subjects takes few system calls.
struct Page {
  static constexpr int64_t kBytes = 4 * kKiB;

  int64_t table = 0;
  int64_t number = 0;
  std::array<std::byte, kBytes> bytes{};
};

}  // namespace

std::shared_ptr<Table> Table::open(Storage& storage, Descriptor descriptor, const std::string& name) {
  struct stat status {};
  if (fstat(descriptor.get(), &status) != 0 || status.st_size < kFooterBytes) return nullptr;
  const int64_t size = status.st_size - kFooterBytes;
  Footer footer;
  read_fully(descriptor.get(), size, std::as_writable_bytes(std::span(&footer, 1)));
  if (footer.checksum != checksum_of(descriptor.get(), size, footer)) return nullptr;

  static std::atomic<int64_t> serial = 0;
  auto table = std::make_shared<Table>();
  table->descriptor_ = std::make_shared<const Descriptor>(std::move(descriptor));
  table->serial_ = ++serial;
  table->size_ = size;
  table->is_complete_ = footer.is_complete != 0;
  table->hot_ = footer.hot;
  const auto reopen = [held = table->descriptor_] { return Descriptor(fcntl(held->get(), F_DUPFD_CLOEXEC, 0)); };
  table->file_ = storage.files.adopt({name, "", size, Digest().add("table").add(table->serial_), reopen});
  return table;
}

void Table::keep_hot(Budget& budget) {
  if (hot_.size > budget.unreserved() / 64) return;
  std::optional<Budget::Share> share = budget.try_reserve(hot_.size);
  if (!share) return;
  share_ = std::move(*share);
  hot_bytes_.resize(hot_.size);
  read_file(hot_.offset, hot_bytes_);
}

void Table::read_file(int64_t offset, std::span<std::byte> out) const {
  if (read_fully(descriptor_->get(), offset, out) != std::ssize(out)) fail_damaged();
}

void Table::read(int64_t offset, std::span<std::byte> out) const {
  if (offset < 0 || std::ssize(out) > size_ - offset) fail_damaged();
  if (out.empty()) return;
  if (offset >= hot_.offset && offset + std::ssize(out) <= hot_.offset + std::ssize(hot_bytes_)) {
    std::memcpy(out.data(), hot_bytes_.data() + (offset - hot_.offset), out.size());
    return;
  }
  if (std::ssize(out) >= Page::kBytes) return read_file(offset, out);
  thread_local std::vector<Page> pages(7);
  while (!out.empty()) {
    const int64_t number = offset / Page::kBytes;
    Page& page = pages[(number + 3 * serial_) % pages.size()];
    if (page.table != serial_ || page.number != number) {
      page.table = 0;
      const int64_t start = number * Page::kBytes;
      read_file(start, std::span(page.bytes).first(std::min(Page::kBytes, size_ - start)));
      page.table = serial_;
      page.number = number;
    }
    const int64_t count = std::min(std::ssize(out), Page::kBytes - offset % Page::kBytes);
    std::memcpy(out.data(), page.bytes.data() + offset % Page::kBytes, count);
    offset += count;
    out = out.subspan(count);
  }
}

std::string Table::text(const ByteRange& range) const {
  if (range.size < 0 || range.size > size_) fail_damaged();
  std::string text(range.size, '\0');
  read(range.offset, std::as_writable_bytes(std::span(text)));
  return text;
}

void Table::fail_damaged() const {
  fail(ErrorCode::kData, "{}: damaged; delete the cached file and it will be built again", file_->name());
}

void TableWriter::write(int64_t offset, std::span<const std::byte> bytes) const {
  if (!write_fully(descriptor_, offset, bytes)) throw DiskFault{errno};
}

ByteRange TableWriter::append(std::span<const std::byte> bytes) {
  const ByteRange range = allocate(std::ssize(bytes));
  write(range.offset, bytes);
  return range;
}

void TableWriter::finish() {
  Footer footer{hot_, salvages_ ? 0 : 1};
  // The first write gives the file its length, where room at its end was left empty.
  write(end_, bytes_of_value(footer));
  footer.checksum = checksum_of(descriptor_, end_, footer);
  write(end_, bytes_of_value(footer));
}

}  // namespace patchfeed
