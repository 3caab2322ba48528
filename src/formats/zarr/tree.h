#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "formats/chunk_files.h"
#include "formats/format.h"

namespace patchfeed::zarr {

// The files of a hierarchy, in folders or in a ZIP archive. Paths start as the probe's own does, so an archive's name
// stands for its top folder. It serves one thread while an array is opened, and the probe must outlive it.
class Tree {
 public:
  explicit Tree(const Probe& probe) : probe_(probe) {}
  Tree(const Tree&) = delete;
  Tree& operator=(const Tree&) = delete;
  virtual ~Tree() = default;

  [[nodiscard]] Storage& storage() const { return probe_.storage; }
  [[nodiscard]] const Probe& probe() const { return probe_; }

  [[nodiscard]] virtual std::optional<Member> document(const std::string& path) const = 0;
  // Says that these documents are about to be read, so that a store can be asked for them side by side.
  virtual void look_ahead(std::span<const std::string> /*paths*/) const {}
  // The inner paths of the folders that `is_array`, and lie in no other such one.
  [[nodiscard]] virtual std::vector<std::string> arrays(FunctionRef<bool(const std::string&)> is_array) const = 0;

  // Whether the chunks of an array of several axes lie in folders below its own.
  [[nodiscard]] virtual bool nests_chunks(const std::string& folder, int rank) const = 0;
  // The result outlives the tree.
  [[nodiscard]] virtual std::shared_ptr<ChunkSource> chunks(const std::string& folder,
                                                            std::shared_ptr<const File> document,
                                                            ChunkNames names) const = 0;
  // The same for every path to a folder.
  [[nodiscard]] virtual std::string real_path(const std::string& folder) const = 0;

 private:
  const Probe& probe_;
};

// Of the probe's folder, or its archive.
std::unique_ptr<Tree> open_tree(const Probe& probe);

// Whether an archive's entry is the metadata of a Zarr.
bool is_document(std::string_view entry);
std::unique_ptr<Tree> open_zipped_tree(const Probe& probe);

}  // namespace patchfeed::zarr
