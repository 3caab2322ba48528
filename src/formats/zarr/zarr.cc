#include <algorithm>

#include "base/error.h"
#include "formats/format.h"
#include "formats/zarr/array_volume.h"
#include "formats/zarr/metadata.h"

namespace patchfeed {
namespace zarr {
namespace {

// `ancestors` are real paths, since a link may lead back up.
void collect_arrays(const Probe& probe, const std::string& inner, std::vector<std::string> ancestors,
                    std::vector<std::string>& arrays) {
  const std::string folder = probe.name.file + inner;
  const FileTable::Entry entry = probe.storage.files.look_at(folder);
  if (probe.broken_links != nullptr && entry.is_absent()) probe.broken_links->push_back(inner);
  if (!entry.is_folder() || std::ranges::count(ancestors, entry.real_path) > 0) return;
  // Some writers leave groups without metadata, so any other folder is looked into.
  if (node_in(probe.storage, folder) == Node::kArray) return arrays.push_back(inner);
  ancestors.push_back(entry.real_path);
  for (const std::string& name : names_in_folder(probe, folder)) {
    collect_arrays(probe, fmt::format("{}/{}", inner, name), ancestors, arrays);
  }
}

std::vector<std::string> list(const Probe& probe) {
  std::vector<std::string> arrays;
  collect_arrays(probe, "", {}, arrays);
  std::ranges::sort(arrays);
  return arrays;
}

std::optional<std::string> main_array(const Probe& probe) {
  if (node_in(probe.storage, probe.name.file) == Node::kArray) return "";
  const std::optional<std::string> level = first_level(probe.storage, probe.name.file);
  return level ? std::optional("/" + *level) : std::nullopt;
}

std::unique_ptr<Volume> open(const Probe& probe) {
  ArrayName name = probe.name;
  Node node = node_in(probe.storage, name.file + name.inner);
  if (const auto level = node == Node::kGroup ? first_level(probe.storage, name.file + name.inner) : std::nullopt) {
    name.inner += "/" + *level;
    node = node_in(probe.storage, name.file + name.inner);
  }
  if (node == Node::kArray) return open_array(probe.storage, name.file + name.inner, name.text());
  const std::vector<std::string> arrays = list(probe);
  if (arrays.empty()) fail(ErrorCode::kData, "{}: holds no array; check that it is the right folder", name.file);
  if (arrays[0].empty()) fail(ErrorCode::kData, "{}: is itself the array; leave out ':{}'", name.file, name.inner);
  fail(ErrorCode::kData, "{}: has no array {}; name one of {}", name.file, name.inner, list_text(arrays));
}

bool matches(const Probe& probe) { return node_in(probe.storage, probe.name.file) != Node::kNone; }

}  // namespace
}  // namespace zarr

const Format kZarrFormat{"Zarr", zarr::matches, zarr::open, zarr::list, zarr::main_array};

}  // namespace patchfeed
