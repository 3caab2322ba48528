#include "inspection/array_files.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "catalog/problem.h"
#include "formats/dicom/dicom.h"
#include "formats/formats.h"
#include "formats/text_fields.h"

namespace patchfeed {
namespace {

// In a longer listing, names and the first few entries stand for what a look at each would show.
constexpr size_t kMostLooks = 256;

bool succeeds(FunctionRef<void()> step) {
  return attempt(
      {}, [](const Problem&) {}, step);
}

bool is_dcm(const std::string& name) { return lowercase(name).ends_with(".dcm"); }

}  // namespace

std::string joined(const std::string& folder, const std::string& name) {
  return folder.empty() || name.empty() || folder.ends_with('/') ? folder + name : folder + "/" + name;
}

std::string_view array_extension(std::string_view name) {
  // Of a header and its data file, only the header.
  constexpr std::array kExtensions{".nii.gz", ".nii", ".hdr.gz",  ".hdr",      ".npy", ".npz",  ".nrrd", ".nhdr",
                                   ".mha",    ".mhd", ".h5",      ".hdf5",     ".hdf", ".he5",  ".nc",   ".mat",
                                   ".mnc",    ".ims", ".mrc.gz",  ".map.gz",   ".mrc", ".map",  ".rec",  ".tiff",
                                   ".tif",    ".btf", ".zarr",    ".npy.gz",   ".png", ".jpg",  ".jpeg", ".mgz",
                                   ".mgh",    ".sgy", ".segy",    ".dcm",      ".svs", ".ndpi", ".scn",  ".mrxs",
                                   ".vms",    ".bif", ".geojson", ".zarr.zip", ".n5"};
  const std::string lower = lowercase(name);
  for (const std::string_view extension : kExtensions) {
    if (lower.size() > extension.size() && lower.ends_with(extension))
      return name.substr(name.size() - extension.size());
  }
  return {};
}

bool is_picture(std::string_view name) {
  const std::string extension = lowercase(array_extension(name));
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg";
}

bool Folders::is_chunked_array(const std::string& folder) {
  return std::ranges::any_of(
      std::array{"zarr.json", ".zarray", ".zgroup", "attributes.json", "info"}, [&](const char* name) {
        bool is_there = false;
        succeeds([&] {
          const std::string path = joined(folder, name);
          is_there = storage_.files.look_at(path).status.kind == FileStatus::Kind::kFile;
          // The last two are everyday names.
          if (!is_there || std::string_view(name).find('z') != std::string_view::npos) return;
          const std::string head = storage_.files.open(path)->read_text(0, 64 * kKiB);
          is_there = std::ranges::any_of(std::array{"\"n5\"", "\"blockSize\"", "\"scales\""},
                                         [&](const char* key) { return head.find(key) != std::string::npos; });
        });
        return is_there;
      });
}

bool Folders::is_folder(const std::string& path) {
  return storage_.files.look_at(path).is_folder() && !is_chunked_array(path);
}

const FolderListing& Folders::list(const std::string& folder) {
  if (const auto known = listings_.find(folder); known != listings_.end()) return known->second;
  std::vector<std::string> names;
  storage_.files.list(folder, [&](std::string_view name) {
    if (!name.starts_with('.') && name != "__MACOSX") names.emplace_back(name);
  });
  std::ranges::sort(names);
  FolderListing listing;
  bool has_chunked = false;
  for (std::string& name : names) {
    const bool is_named = !array_extension(name).empty();
    const std::string path = joined(folder, name);
    bool is_folder = false;
    if (!is_named || listing.arrays.size() < 4) succeeds([&] { is_folder = storage_.files.look_at(path).is_folder(); });
    if (is_folder && (has_chunked || listing.folders.size() < kMostLooks) && is_chunked_array(path)) {
      has_chunked = true;
      listing.arrays.push_back(std::move(name));
    } else {
      (is_folder ? listing.folders : is_named ? listing.arrays : listing.others).push_back(std::move(name));
    }
  }
  find_polygons(folder, listing);
  return listings_[folder] = std::move(listing);
}

// GeoJSON is often saved as .json.
void Folders::find_polygons(const std::string& folder, FolderListing& listing) {
  size_t looks = 0;
  bool are_polygons = false;
  std::erase_if(listing.others, [&](const std::string& name) {
    if (!name.ends_with(".json") || name == "dataset.json") return false;
    if (looks++ < 4) {
      succeeds([&] {
        const std::string head = storage_.files.open(joined(folder, name))->read_text(0, 512);
        are_polygons = head.find("\"Feature") != std::string::npos;
      });
    }
    if (are_polygons) listing.arrays.push_back(name);
    return are_polygons;
  });
  std::ranges::sort(listing.arrays);
}

bool Folders::is_dicom(const std::string& folder) {
  const FolderListing& listing = list(folder);
  bool holds = std::ranges::any_of(listing.arrays, is_dcm);
  if (!holds && !listing.others.empty()) succeeds([&] { holds = holds_dicom(storage_, folder); });
  return holds;
}

bool Folders::is_slices(const std::string& folder) {
  constexpr size_t kLeastSlices = 5;
  const std::vector<std::string>& names = list(folder).arrays;
  if (names.size() < kLeastSlices) return false;
  const std::string plain = without_digits(names.front());
  const std::string_view extension = array_extension(names.front());
  const std::string_view stem = std::string_view(plain).substr(0, plain.size() - extension.size());
  // A satellite's bands are numbered too.
  if (stem == "b" || stem.ends_with("_b") || stem.find("band") != stem.npos) return false;
  return (is_picture(names.front()) || lowercase(extension).starts_with(".tif")) &&
         std::ranges::all_of(names, [&](const std::string& name) { return without_digits(name) == plain; });
}

// `ancestors` are real paths, since a link may lead back up.
void Folders::walk(const std::string& top, const std::string& below, int depth, std::vector<std::string> ancestors,
                   FunctionRef<void(const std::string&)> visit) {
  const std::string folder = joined(top, below);
  std::string real = storage_.files.look_at(folder).real_path;
  if (std::ranges::count(ancestors, real) > 0) return;
  ancestors.push_back(std::move(real));
  visit(below);
  if (depth == 0) return;
  for (const std::string& name : list(folder).folders) walk(top, joined(below, name), depth - 1, ancestors, visit);
}

void Folders::add_series(const std::string& folder, const std::string& below, std::vector<FoundArray>& found) {
  std::vector<std::string> inners{""};
  succeeds([&] { inners = list_arrays(storage_, folder); });
  for (const std::string& inner : inners) {
    FoundArray& array = found.emplace_back(FoundArray{below, inner});
    succeeds([&] {
      const std::unique_ptr<Volume> volume = open_volume(storage_, {folder, inner});
      array.modality = volume->info().modality;
      array.is_label = volume->info().is_label;
    });
  }
}

std::vector<FoundArray> Folders::arrays_under(const std::string& folder, int depth) {
  std::vector<FoundArray> found;
  walk(folder, "", depth, {}, [&](const std::string& below) {
    const std::string path = joined(folder, below);
    if (is_slices(path)) return found.push_back({below});
    if (is_dicom(path)) add_series(path, below, found);
    for (const std::string& name : list(path).arrays) {
      if (!is_dcm(name)) found.push_back({joined(below, name)});
    }
  });
  return found;
}

std::vector<std::string> Folders::files_under(const std::string& folder, int depth) {
  std::vector<std::string> found;
  walk(folder, "", depth, {}, [&](const std::string& below) {
    const std::string path = joined(folder, below);
    if (is_dicom(path)) found.push_back(below);
    for (const std::string& name : list(path).arrays) {
      if (!is_dcm(name)) found.push_back(joined(below, name));
    }
  });
  return found;
}

}  // namespace patchfeed
