#include "formats/zarr/tree.h"

#include <algorithm>

#include "base/error.h"
#include "base/url.h"

namespace patchfeed::zarr {
namespace {

class FolderTree final : public Tree {
 public:
  using Tree::Tree;

  [[nodiscard]] std::optional<Member> document(const std::string& path) const override {
    const std::shared_ptr<const File> file = storage().files.open_if_present(path);
    return file ? std::optional(Member{{file, 0, file->size()}, false, file->size()}) : std::nullopt;
  }

  void look_ahead(std::span<const std::string> paths) const override { storage().files.look_ahead(paths); }

  [[nodiscard]] std::vector<std::string> arrays(FunctionRef<bool(const std::string&)> is_array) const override {
    std::vector<std::string> found;
    collect("", {}, is_array, found);
    return found;
  }

  [[nodiscard]] bool nests_chunks(const std::string& folder, int rank) const override {
    std::array<std::string, 2> first{folder + "/0", folder + "/0"};
    for (int axis = 1; axis < rank; ++axis) {
      first[0] += ".0";
      first[1] += "/0";
    }
    look_ahead(first);
    if (exists(first[0])) return false;
    if (exists(first[1])) return true;
    // A sparse array may lack its first chunk, and any other tells as well.
    if (is_url(folder) && !is_bucket_url(folder)) return false;
    struct Found {
      bool nests;
    };
    try {
      storage().files.list(folder, [](std::string_view name) {
        if (name.starts_with('.') || name.find_first_not_of("0123456789.") != std::string_view::npos) return;
        throw Found{name.find('.') == std::string_view::npos};
      });
    } catch (const Found& found) {
      return found.nests;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kAccess) throw;
    }
    return false;
  }

  [[nodiscard]] std::shared_ptr<ChunkSource> chunks(const std::string& folder, std::shared_ptr<const File> document,
                                                    ChunkNames names) const override {
    return chunk_files(storage().files, folder, std::move(document), std::move(names));
  }

  [[nodiscard]] std::string real_path(const std::string& folder) const override {
    return is_url(folder) ? normal_path(folder) : storage().store->resolve(folder);
  }

 private:
  // A chunk that cannot be read is reported by the read that wants it.
  [[nodiscard]] bool exists(const std::string& path) const try {
    return is_url(path) ? storage().files.open_if_present(path) != nullptr : !storage().files.look_at(path).is_absent();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kAccess) throw;
    return false;
  }

  // `ancestors` are real paths, since a link may lead back up.
  void collect(const std::string& inner, std::vector<std::string> ancestors,
               FunctionRef<bool(const std::string&)> is_array, std::vector<std::string>& found) const {
    const std::string folder = probe().name.file + inner;
    const FileTable::Entry entry = storage().files.look_at(folder);
    if (probe().broken_links != nullptr && entry.is_absent()) probe().broken_links->push_back(inner);
    if (!entry.is_folder() || std::ranges::count(ancestors, entry.real_path) > 0) return;
    // Some writers leave groups without metadata, so any other folder is looked into.
    if (is_array(folder)) return found.push_back(inner);
    ancestors.push_back(entry.real_path);
    for (const std::string& name : names_in_folder(probe(), folder)) {
      collect(fmt::format("{}/{}", inner, name), ancestors, is_array, found);
    }
  }
};

}  // namespace

std::unique_ptr<Tree> open_tree(const Probe& probe) {
  return probe.file ? open_zipped_tree(probe) : std::make_unique<FolderTree>(probe);
}

}  // namespace patchfeed::zarr
