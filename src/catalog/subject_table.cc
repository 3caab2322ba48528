// The file: for each subject a Record and its entry's tail; the entries; a sorted word for each entry, with half of its
// key and then its subject; and the count of those words.
#include "catalog/subject_table.h"

#include <sys/mman.h>

#include <cstring>

#include "base/pending_file.h"
#include "base/search.h"

namespace patchfeed {
namespace {

struct Record {
  Digest key;
  ByteRange entry;
};
constexpr int64_t kRecordBytes = sizeof(Record);
constexpr int64_t kBufferBytes = 128 * kKiB;

uint64_t word_of(const Digest& key, int64_t subject) { return key.low() << 32U | static_cast<uint64_t>(subject); }

std::optional<ByteRange> find_entry(const Table& table, int64_t record_bytes, const Digest& key) {
  const auto count = table.get<int64_t>(table.size() - 8);
  const auto word = [&](int64_t place) { return table.get<uint64_t>(table.size() - 8 * (1 + count - place)); };
  const uint64_t least = word_of(key, 0);
  for (int64_t place = first_where(count, [&](int64_t i) { return word(i) >= least; });
       place < count && word(place) - least <= UINT32_MAX; ++place) {
    const auto record = table.get<Record>(static_cast<int64_t>(word(place) - least) * record_bytes);
    if (record.key == key) return record.entry;
  }
  return std::nullopt;
}

// Collects an entry until its size is known, since other threads add theirs to the table meanwhile.
class EntryBuffer {
 public:
  void append(std::span<const std::byte> bytes) {
    if (std::ssize(recent_) >= kBufferBytes) {
      if (!earlier_) earlier_ = open_unnamed_file(temporary_folder());
      if (!earlier_) earlier_ = Descriptor(memfd_create("patchfeed-entry", MFD_CLOEXEC));
      TableWriter(earlier_.get()).write(earlier_bytes_, recent_);
      earlier_bytes_ += std::ssize(recent_);
      recent_.clear();
    }
    recent_.insert(recent_.end(), bytes.begin(), bytes.end());
  }

  // Also gives the entry's last bytes.
  ByteRange move_to(TableWriter& writer, std::span<std::byte> tail) const {
    const ByteRange range = writer.allocate(earlier_bytes_ + std::ssize(recent_));
    for (int64_t done = 0; done < earlier_bytes_; done += kBufferBytes) {
      std::vector<std::byte> part(std::min(kBufferBytes, earlier_bytes_ - done));
      read_earlier(done, part);
      writer.write(range.offset + done, part);
    }
    writer.write(range.offset + earlier_bytes_, recent_);
    const size_t at_hand = std::min(tail.size(), recent_.size());
    std::ranges::copy(std::span(recent_).last(at_hand), tail.last(at_hand).begin());
    if (at_hand < tail.size()) read_earlier(range.size - std::ssize(tail), tail.first(tail.size() - at_hand));
    return range;
  }

 private:
  void read_earlier(int64_t offset, std::span<std::byte> out) const {
    if (read_fully(earlier_.get(), offset, out) != std::ssize(out)) throw TableWriter::DiskFault{errno};
  }

  Descriptor earlier_;
  int64_t earlier_bytes_ = 0;
  std::vector<std::byte> recent_;
};

class SubjectTableWriter {
 public:
  SubjectTableWriter(Storage& storage, const Catalog& catalog, const SubjectTable::Recipe& recipe, const Digest& family,
                     TableWriter& writer)
      : catalog_(catalog),
        recipe_(recipe),
        record_bytes_(kRecordBytes + recipe.tail_bytes),
        related_(related_tables(storage, family)),
        writer_(writer),
        share_(storage.budget.reserve(8 * catalog.size(), recipe.task)),
        words_(Mapping::anonymous(8 * catalog.size())) {}

  void write(int threads, Reporter& reporter) {
    writer_.set_hot(writer_.allocate(catalog_.size() * record_bytes_));
    PassProgress progress(recipe_.task, catalog_.size(), reporter);
    try {
      run_in_parallel(catalog_.size(), threads, [&](int64_t number) {
        double left = 1;
        const auto advance = [&](double share) {
          const double step = std::min(share, left);
          left -= step;
          progress.advance(step);
        };
        write_entry(number, advance);
        advance(left);
      });
    } catch (...) {
      // Hours of indexing are not lost to one bad file, or to an interruption.
      write_words();
      if (count_ > 0) writer_.salvage();
      throw;
    }
    write_words();
  }

 private:
  [[nodiscard]] uint64_t* words() const { return reinterpret_cast<uint64_t*>(words_.data()); }

  void write_entry(int64_t number, Advance advance) {
    const std::shared_ptr<const Subject> subject = catalog_.open(number);
    Record record{recipe_.settings};
    for (const size_t source : recipe_.sources) record.key.add(version_of(catalog_.spec(), *subject, source));
    EntryBuffer entry;
    if (!copy_related(record.key, entry)) {
      recipe_.build(
          *subject, [&](std::span<const std::byte> bytes) { entry.append(bytes); }, advance);
    }
    std::vector<std::byte> bytes(record_bytes_);
    record.entry = entry.move_to(writer_, std::span(bytes).subspan(kRecordBytes));
    std::memcpy(bytes.data(), &record, kRecordBytes);
    writer_.write(number * record_bytes_, bytes);
    words()[count_++] = word_of(record.key, number);
  }

  bool copy_related(const Digest& key, EntryBuffer& entry) const {
    for (const std::shared_ptr<const Table>& table : related_) {
      const std::optional<ByteRange> found = find_entry(*table, record_bytes_, key);
      if (!found) continue;
      for (int64_t offset = found->offset; offset < found->end(); offset += kBufferBytes) {
        const std::string part = table->text({offset, std::min(kBufferBytes, found->end() - offset)});
        entry.append(std::as_bytes(std::span(part)));
      }
      return true;
    }
    return false;
  }

  void write_words() {
    const std::span<uint64_t> all(words(), count_.load());
    std::ranges::sort(all);
    writer_.append(std::as_bytes(all));
    writer_.append(bytes_of_value(std::ssize(all)));
  }

  const Catalog& catalog_;
  const SubjectTable::Recipe& recipe_;
  int64_t record_bytes_;
  std::vector<std::shared_ptr<const Table>> related_;
  TableWriter& writer_;
  Budget::Share share_;
  Mapping words_;
  std::atomic<int64_t> count_ = 0;
};

}  // namespace

SubjectTable::SubjectTable(Storage& storage, const Catalog& catalog, const Recipe& recipe, int threads,
                           Reporter& reporter)
    : record_bytes_(kRecordBytes + recipe.tail_bytes) {
  const auto heartbeat = [&] { PassProgress(recipe.task, catalog.size(), reporter).advance(0); };
  const Digest settings = Digest(recipe.settings).add("subject table 1").add(recipe.tail_bytes);
  const std::string& path = catalog.spec().sources[recipe.sources.front()].paths.front();
  TableRecipe whole{recipe.kind, path, Digest(settings).add(path),
                    Digest(settings).add(catalog.version(recipe.sources, threads, heartbeat))};
  whole.build = [&](TableWriter& writer) {
    catalog.announce_pass(recipe.task, recipe.sources, reporter);
    SubjectTableWriter(storage, catalog, recipe, whole.family, writer).write(threads, reporter);
  };
  table_ = require_table(storage, whole, heartbeat);
}

ByteRange SubjectTable::entry(int64_t subject) const { return table_->get<Record>(subject * record_bytes_).entry; }

int64_t SubjectTable::offset_of_tail(int64_t subject) const { return subject * record_bytes_ + kRecordBytes; }

}  // namespace patchfeed
