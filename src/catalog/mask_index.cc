// The entry: groups, then the offset of each group's table, then a Tail. A group is up to kGroupPages pages followed
// by its table, which holds each page's offset and then its own. A page covers kPagePoints consecutive non-zero
// points as pairs of varints: the gap since the page's previous run (or since rank 0), and the run's length.
#include "catalog/mask_index.h"

#include "base/search.h"

namespace patchfeed {
namespace {

constexpr int64_t kPagePoints = 256;
constexpr int64_t kGroupPages = 8192;
constexpr int64_t kMaxPageBytes = kPagePoints * 11;
constexpr size_t kFlushBytes = 64 * kKiB;
// Part of the digest's definition, so frozen.
constexpr size_t kDigestBlockRuns = 1024;

template <typename T>
std::span<std::byte> bytes_of(std::span<T> values) {
  return std::as_writable_bytes(values);
}

class IndexWriter {
 public:
  explicit IndexWriter(Append write) : write_(write) {}

  void add_run(int64_t start, int64_t length) {
    runs_.insert(runs_.end(), {start, length});
    if (runs_.size() == 2 * kDigestBlockRuns) digest_runs();
    while (length > 0) {
      if (tail_.count % kPagePoints == 0) start_page();
      const int64_t part = std::min(length, kPagePoints - tail_.count % kPagePoints);
      append_varint(start - run_end_);
      append_varint(part);
      tail_.count += part;
      start += part;
      length -= part;
      run_end_ = start;
    }
  }

  void finish() {
    if (!pages_.empty()) end_group();
    digest_runs();
    append(std::span(tables_));
    append(std::span(&tail_, 1));
    flush();
  }

 private:
  [[nodiscard]] int64_t position() const { return flushed_ + std::ssize(pending_); }

  void start_page() {
    if (std::ssize(pages_) == kGroupPages) end_group();
    if (pending_.size() >= kFlushBytes) flush();
    pages_.push_back(position());
    run_end_ = 0;
  }

  void end_group() {
    tables_.push_back(position());
    pages_.push_back(position());
    append(std::span(pages_));
    pages_.clear();
  }

  void append_varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7U) pending_.push_back(static_cast<std::byte>(value | 0x80U));
    pending_.push_back(static_cast<std::byte>(value));
  }

  template <typename T>
  void append(std::span<T> values) {
    pending_.insert(pending_.end(), bytes_of(values).begin(), bytes_of(values).end());
  }

  void flush() {
    write_(pending_);
    flushed_ = position();
    pending_.clear();
  }

  void digest_runs() {
    tail_.digest.add(bytes_of(std::span(runs_)));
    runs_.clear();
  }

  Append write_;
  std::vector<std::byte> pending_;
  int64_t flushed_ = 0;
  std::vector<int64_t> pages_;
  std::vector<int64_t> tables_;
  std::vector<int64_t> runs_;
  int64_t run_end_ = 0;
  MaskIndex::Tail tail_;
};

int64_t take_varint(std::span<const std::byte>& bytes) {
  uint64_t value = 0;
  for (unsigned shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint64_t>(bytes.front());
    bytes = bytes.subspan(1);
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80) break;
  }
  return static_cast<int64_t>(value);
}

}  // namespace

void MaskIndex::write(FunctionRef<void(RunSink)> scan, Append append) {
  IndexWriter writer(append);
  scan([&](int64_t start, int64_t length) { writer.add_run(start, length); });
  writer.finish();
}

int64_t MaskIndex::offset_of_bounds(int64_t page) const {
  const int64_t pages = ceil_div(count_, kPagePoints);
  const int64_t groups = ceil_div(pages, kGroupPages);
  const int64_t tables = entry_.end() - static_cast<int64_t>(sizeof(Tail)) - 8 * groups;
  // The last group's table ends where the tables' offsets start, which spares most masks a read.
  if (page / kGroupPages == groups - 1) return tables - 8 * (1 + pages - page);
  return entry_.offset + table_.get<int64_t>(tables + page / kGroupPages * 8) + page % kGroupPages * 8;
}

int64_t MaskIndex::select(int64_t nth, Reader& reader) const {
  std::array<int64_t, 2> bounds{};
  reader.copy(table_.file(), offset_of_bounds(nth / kPagePoints), bytes_of(std::span<int64_t>(bounds)));
  if (bounds[0] < 0 || bounds[1] <= bounds[0] || bounds[1] - bounds[0] > kMaxPageBytes) table_.fail_damaged();
  std::array<std::byte, kMaxPageBytes> buffer;
  const std::span<std::byte> filled = std::span(buffer).first(bounds[1] - bounds[0]);
  reader.copy(table_.file(), entry_.offset + bounds[0], filled);

  int64_t skip = nth % kPagePoints;
  int64_t rank = 0;
  for (std::span<const std::byte> runs = filled; !runs.empty();) {
    rank += take_varint(runs);
    const int64_t length = take_varint(runs);
    if (skip < length) return rank + skip;
    skip -= length;
    rank += length;
  }
  table_.fail_damaged();
}

int64_t MaskIndex::count_below(int64_t rank) const {
  Reader reader(IoMode::kPread);
  return first_where(count_, [&](int64_t nth) { return select(nth, reader) >= rank; });
}

}  // namespace patchfeed
