#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/url.h"
#include "formats/zarr/tree.h"
#include "formats/zip.h"

namespace patchfeed::zarr {
namespace {

void require_supported(const File& file, const zip::Entry& entry) {
  if (entry.method == zip::Entry::kStored || entry.method == zip::Entry::kDeflated) return;
  fail(ErrorCode::kData, "{}: {} is not supported; unzip it, or pack it again with zip -0", file.name(),
       entry.method_text());
}

Member member_of(const std::shared_ptr<const File>& file, const zip::Entry& entry) {
  require_supported(*file, entry);
  return {zip::bytes_of(file, entry), entry.method == zip::Entry::kDeflated, entry.size};
}

// It keeps the entries of one array, by the hash of their names.
class ZippedChunks final : public ChunkSource {
 public:
  ZippedChunks(Budget& budget, std::shared_ptr<const File> file, const std::string& prefix, ChunkNames names)
      : file_(std::move(file)), name_of_(std::move(names.name_of)) {
    const auto for_each_chunk = [&](FunctionRef<void(std::string_view, const zip::Entry&)> visit) {
      zip::for_each_entry(*file_, [&](std::string_view name, const zip::Entry& entry) {
        if (name.starts_with(prefix) && !name.ends_with('/') && !is_document(name))
          visit(name.substr(prefix.size()), entry);
      });
    };
    size_t count = 0;
    for_each_chunk([&](std::string_view /*name*/, const zip::Entry& /*entry*/) { ++count; });
    share_ = budget.reserve(static_cast<int64_t>(count * sizeof(Row)), file_->name());
    rows_.reserve(count);
    for_each_chunk([&](std::string_view name, const zip::Entry& entry) {
      require_supported(*file_, entry);
      has_deflated_ |= entry.method == zip::Entry::kDeflated;
      rows_.push_back({hash_of(name), entry});
    });
    // Rewriting a chunk appends an entry, so the last in the file counts.
    std::ranges::sort(rows_, {}, [](const Row& row) { return std::pair(row.hash, -row.entry.header_offset); });
  }

  std::optional<uint64_t> version(int64_t number) override {
    return find(number) == nullptr ? std::nullopt : std::optional(file_->version().low());
  }

  std::optional<Member> open(int64_t number) override {
    const zip::Entry* entry = find(number);
    return entry == nullptr ? std::nullopt : std::optional(member_of(file_, *entry));
  }

  // The metadata lies in the same file.
  const Digest& whole_version(const Digest& metadata) override { return metadata; }
  [[nodiscard]] bool has_deflated() const override { return has_deflated_; }

 private:
  struct Row {
    uint64_t hash;
    zip::Entry entry;
  };

  static uint64_t hash_of(std::string_view name) { return Digest().add(name).low(); }

  [[nodiscard]] const zip::Entry* find(int64_t number) const {
    const uint64_t hash = hash_of(name_of_(number));
    const auto row = std::ranges::lower_bound(rows_, hash, {}, &Row::hash);
    return row != rows_.end() && row->hash == hash ? &row->entry : nullptr;
  }

  std::shared_ptr<const File> file_;
  std::function<std::string(int64_t)> name_of_;
  Budget::Share share_;
  std::vector<Row> rows_;
  bool has_deflated_ = false;
};

class ZippedTree final : public Tree {
 public:
  explicit ZippedTree(const Probe& probe) : Tree(probe), root_(normal_path(probe.name.file)) {
    probe.require_unpacked("ZIP");
    zip::for_each_entry(*probe.file, [&](std::string_view name, const zip::Entry& entry) {
      if (!is_document(name)) return;
      probe.memory.add(192 + std::ssize(name));
      documents_[std::string(name)] = entry;
    });
    // `zip -r a.zip a.zarr` puts everything into one folder.
    if (documents_.empty()) return;
    const std::string& first = documents_.begin()->first;
    const std::string top = first.substr(0, first.find('/') + 1);
    if (documents_.rbegin()->first.starts_with(top)) top_ = top;
  }

  [[nodiscard]] std::optional<Member> document(const std::string& path) const override {
    const std::optional<std::string> name = name_within(path);
    const auto found = name ? documents_.find(*name) : documents_.end();
    return found == documents_.end() ? std::nullopt : std::optional(member_of(probe().file, found->second));
  }

  [[nodiscard]] std::vector<std::string> arrays(FunctionRef<bool(const std::string&)> is_array) const override {
    std::vector<std::string> found;
    for (const auto& [name, entry] : documents_) {
      std::string inner = "/" + name.substr(top_.size());
      inner.resize(inner.rfind('/'));
      if ((found.empty() || found.back() != inner) && is_array(root_ + inner)) found.push_back(std::move(inner));
    }
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  [[nodiscard]] bool nests_chunks(const std::string& folder, int /*rank*/) const override {
    const std::string prefix = prefix_of(folder);
    bool nests = false;
    zip::for_each_entry(*probe().file, [&](std::string_view name, const zip::Entry& /*entry*/) {
      if (!name.starts_with(prefix)) return;
      name.remove_prefix(prefix.size());
      nests |=
          name.find('/') != std::string_view::npos && name.find_first_not_of("0123456789/") == std::string_view::npos;
    });
    return nests;
  }

  [[nodiscard]] std::shared_ptr<ChunkSource> chunks(const std::string& folder, std::shared_ptr<const File> document,
                                                    ChunkNames names) const override {
    return std::make_shared<ZippedChunks>(storage().budget, std::move(document), prefix_of(folder), std::move(names));
  }

  // The archive's own path is in its version.
  [[nodiscard]] std::string real_path(const std::string& folder) const override { return prefix_of(folder); }

 private:
  // Nothing for a path above the archive.
  [[nodiscard]] std::optional<std::string> name_within(const std::string& path) const {
    const std::string normal = normal_path(path);
    if (!normal.starts_with(root_ + "/")) return std::nullopt;
    return top_ + normal.substr(root_.size() + 1);
  }

  [[nodiscard]] std::string prefix_of(const std::string& folder) const {
    const std::optional<std::string> name = name_within(folder);
    return name ? *name + "/" : top_;
  }

  std::string root_;
  std::string top_;  // empty, or ends with a slash
  std::map<std::string, zip::Entry> documents_;
};

}  // namespace

bool is_document(std::string_view entry) {
  const std::string_view name = entry.substr(entry.rfind('/') + 1);
  return name == "zarr.json" || name == ".zarray" || name == ".zgroup" || name == ".zattrs" || name == ".zmetadata";
}

std::unique_ptr<Tree> open_zipped_tree(const Probe& probe) { return std::make_unique<ZippedTree>(probe); }

}  // namespace patchfeed::zarr
