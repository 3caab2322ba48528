#include "formats/chunk_files.h"

#include <mutex>

#include "base/error.h"
#include "cache/seen_files.h"
#include "cache/stamp.h"

namespace patchfeed {
namespace {

class ChunkFiles final : public ChunkSource, public std::enable_shared_from_this<ChunkFiles> {
 public:
  ChunkFiles(FileTable& files, std::string folder, std::shared_ptr<const File> document, ChunkNames names)
      : files_(files),
        folder_(std::move(folder)),
        document_(std::move(document)),
        names_(std::move(names)),
        seen_(SeenFiles::range_for(names_.count)) {
    if (StampRecorder::active() && !document_->is_object()) stamp();
  }

  std::optional<uint64_t> version(int64_t number) override {
    if (const std::optional<SeenFiles::Entry> seen = seen_.find(number)) {
      return seen->content == 0 ? std::nullopt : std::optional(seen->version);
    }
    const std::shared_ptr<const File> file = look_up(number);
    return file ? std::optional(file->version().low()) : std::nullopt;
  }

  std::optional<Member> open(int64_t number) override {
    std::shared_ptr<const File> file;
    if (const std::optional<SeenFiles::Entry> seen = seen_.find(number)) {
      if (seen->content == 0) return std::nullopt;
      file = files_.find(seen->version);
    }
    if (!file) file = look_up(number);
    if (!file) return std::nullopt;
    return Member{{file, 0, file->size()}, false, file->size()};
  }

  const Digest& whole_version(const Digest& metadata) override {
    const std::lock_guard lock(mutex_);
    if (!whole_version_) {
      const uint64_t sum = document_->is_object() ? version_of_objects() : sum_of_versions(folder_, names_.depth);
      whole_version_ = Digest(metadata).add(static_cast<int64_t>(sum));
    }
    return *whole_version_;
  }

 private:
  [[nodiscard]] std::string path_of(int64_t number) const { return folder_ + "/" + names_.name_of(number); }

  [[nodiscard]] std::shared_ptr<const File> open_either(const std::string& path, const OpenHint& hint = {}) const {
    std::shared_ptr<const File> file = files_.open_if_present(path, hint);
    return file || names_.other_ending.empty() ? file : files_.open_if_present(path + names_.other_ending, hint);
  }

  std::shared_ptr<const File> look_up(int64_t number) {
    if (!document_->is_local() && NonBlocking::active()) {
      throw NotFetched(
          ReadPlan::Lookup{document_->mount(), [self = shared_from_this(), number] { return self->look_up(number); }});
    }
    const std::string path = path_of(number);
    const uint64_t seen = seen_.find(number).value_or(SeenFiles::Entry{}).version;
    std::shared_ptr<const File> file = open_either(path, {.bytes = names_.first_read, .version = seen});
    if (!file) check_merely_absent(names_.name_of(number));
    SeenFiles::Entry entry;
    if (file) entry = {Digest().add(file->size()).add(file->modified()).low() | 1U, file->version().low()};
    if (!seen_.note(number, entry)) {
      fail(ErrorCode::kData, "{}: {} since it was first read; finish writing the array, and open it again", path,
           file ? "changed" : "removed");
    }
    return file;
  }

  // A chunk with no file is fill, but not if the array was removed or a folder on the way is a dangling link.
  void check_merely_absent(std::string name) const {
    if (document_->is_object()) return files_.confirm(*document_);
    std::string parent;
    FileTable::Entry entry;
    do {
      const size_t slash = name.rfind('/');
      name.resize(slash == std::string::npos ? 0 : slash);
      parent = name.empty() ? folder_ : folder_ + "/" + name;
      entry = files_.look_at(parent);
    } while (entry.is_absent() && !entry.is_dangling_link && !name.empty());
    if (entry.is_folder()) return;
    fail(ErrorCode::kData, "{} is gone, a dangling link or no folder; restore it from a good copy", parent);
  }

  // Writing chunks leaves the metadata as it was. There may be millions, so beyond a few only a sample is looked at.
  void stamp() const {
    constexpr int64_t kMostFiles = 64;
    for (int64_t nth = 0; nth < std::min(names_.count, kMostFiles); ++nth) {
      // At random, since even steps could keep to one empty edge.
      const auto number =
          names_.count <= kMostFiles ? nth : static_cast<int64_t>(Digest().add(nth).low() % names_.count);
      try {
        (void)open_either(path_of(number));
      } catch (const Error&) {
        continue;  // a read of that chunk reports it
      }
    }
  }

  // Where the folder cannot be listed, each file is asked for by name.
  [[nodiscard]] uint64_t version_of_objects() const {
    constexpr int64_t kAtOnce = 256;
    constexpr OpenHint kHint{.bytes = File::kPageBytes};
    if (const std::optional<uint64_t> listed = files_.version_of_bucket_folder(folder_)) return *listed;
    uint64_t sum = 0;
    for (int64_t first = 0; first < names_.count; first += kAtOnce) {
      std::vector<std::string> paths;
      for (int64_t number = first; number < std::min(first + kAtOnce, names_.count); ++number)
        paths.push_back(path_of(number));
      files_.look_ahead(paths, kHint);
      for (const std::string& path : paths) {
        if (const auto file = open_either(path, kHint)) sum += Digest(file->version()).add(path).low();
      }
    }
    return sum;
  }

  // Of every file in the folder and `depth` levels below. A sum, so that the order of listing does not matter.
  [[nodiscard]] uint64_t sum_of_versions(const std::string& folder, int depth) const {
    uint64_t sum = 0;
    files_.list(folder, [&](std::string_view name) {
      const std::string path = fmt::format("{}/{}", folder, name);
      const FileTable::Entry entry = files_.look_at(path);
      if (entry.is_absent()) return;
      if (!entry.is_folder()) sum += files_.version_of(entry).add(path).low();
      if (entry.is_folder() && depth > 0) sum += sum_of_versions(path, depth - 1);
    });
    return sum;
  }

  FileTable& files_;
  const std::string folder_;
  const std::shared_ptr<const File> document_;
  const ChunkNames names_;
  const SeenFiles::Range seen_;
  std::mutex mutex_;
  std::optional<Digest> whole_version_;
};

}  // namespace

std::shared_ptr<ChunkSource> chunk_files(FileTable& files, std::string folder, std::shared_ptr<const File> document,
                                         ChunkNames names) {
  return std::make_shared<ChunkFiles>(files, std::move(folder), std::move(document), std::move(names));
}

}  // namespace patchfeed
