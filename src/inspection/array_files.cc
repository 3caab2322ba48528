#include "inspection/array_files.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/error.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// `ancestors` are real paths, since a link may lead back up.
void collect(const fs::path& top, const fs::path& below, int depth, std::vector<fs::path> ancestors,
             std::vector<std::string>& found) {
  std::error_code ignored;
  const fs::path real = fs::canonical(top / below, ignored);
  if (std::ranges::count(ancestors, real) > 0) return;
  ancestors.push_back(real);
  const FolderListing listing = list_folder(top / below);
  for (const std::string& name : listing.arrays) found.push_back(below / name);
  if (depth == 0) return;
  for (const std::string& name : listing.folders) collect(top, below / name, depth - 1, ancestors, found);
}

}  // namespace

std::string_view array_extension(std::string_view name) {
  // Of a header and its data file, only the header.
  constexpr std::array<std::string_view, 28> kExtensions{
      ".nii.gz", ".nii",  ".hdr.gz", ".hdr",  ".npy", ".npz", ".nrrd", ".nhdr",  ".mha",    ".mhd",
      ".h5",     ".hdf5", ".hdf",    ".he5",  ".nc",  ".mat", ".mnc",  ".ims",   ".mrc.gz", ".map.gz",
      ".mrc",    ".map",  ".rec",    ".tiff", ".tif", ".btf", ".zarr", ".npy.gz"};
  const std::string lower = lowercase(name);
  for (const std::string_view extension : kExtensions) {
    if (lower.size() > extension.size() && lower.ends_with(extension))
      return name.substr(name.size() - extension.size());
  }
  return {};
}

bool is_zarr_folder(const std::string& path) {
  std::error_code ignored;
  return std::ranges::any_of(std::array{"zarr.json", ".zarray", ".zgroup"},
                             [&](const char* name) { return fs::exists(fs::path(path) / name, ignored); });
}

FolderListing list_folder(const std::string& folder) {
  FolderListing listing;
  std::error_code error;
  for (fs::directory_iterator item(folder, error); !error && item != fs::directory_iterator(); item.increment(error)) {
    const std::string name = item->path().filename();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    std::error_code ignored;
    if (item->is_directory(ignored)) {
      (is_zarr_folder(item->path()) ? listing.arrays : listing.folders).push_back(name);
    } else {
      (array_extension(name).empty() ? listing.others : listing.arrays).push_back(name);
    }
  }
  if (error) fail(ErrorCode::kData, "{}: cannot list the folder: {}; check the path", folder, error.message());
  for (auto* names : {&listing.arrays, &listing.folders, &listing.others}) std::ranges::sort(*names);
  return listing;
}

std::vector<std::string> arrays_under(const std::string& folder, int depth) {
  std::vector<std::string> found;
  collect(folder, "", depth, {}, found);
  return found;
}

}  // namespace patchfeed
