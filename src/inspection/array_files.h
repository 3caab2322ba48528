#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "cache/storage.h"

// Finding arrays in folders. Formats go by content, but a listing goes by name, so that it can pass over a README and
// still report a damaged scan.
namespace patchfeed {

// The end of `name` that marks an array, such as ".nii.gz"; or empty.
std::string_view array_extension(std::string_view name);
// Whether it is a PNG or a JPEG, which often lie beside scans only to be looked at.
bool is_picture(std::string_view name);

// The names in a folder, sorted, without hidden ones.
struct FolderListing {
  std::vector<std::string> arrays;  // files, and Zarr folders
  std::vector<std::string> folders;
  std::vector<std::string> others;
};

struct FoundArray {
  std::string path;       // from the folder that was searched; empty for that folder itself
  std::string inner;      // where a folder of DICOM files holds several
  std::string modality;   // of DICOM
  bool is_label = false;  // as DICOM says
};

// Lists folders, each once, on a disk or in a bucket. Its methods throw kData or kAccess.
class Folders {
 public:
  explicit Folders(Storage& storage) : storage_(storage) {}

  [[nodiscard]] Storage& storage() const { return storage_; }
  const FolderListing& list(const std::string& folder);
  // False for a Zarr, an N5 or a precomputed volume, which is an array.
  bool is_folder(const std::string& path);
  // Whether it holds DICOM files.
  bool is_dicom(const std::string& folder);
  // Whether its files are the numbered slices of one volume, as far as their names tell.
  bool is_slices(const std::string& folder);

  // The arrays at most `depth` folders down, where a folder of DICOM files or of slices stands for what they make.
  // Links are followed, but not in circles.
  std::vector<FoundArray> arrays_under(const std::string& folder, int depth);
  // The same with only the paths, and with each slice as a file.
  std::vector<std::string> files_under(const std::string& folder, int depth);

 private:
  bool is_chunked_array(const std::string& folder);
  void find_polygons(const std::string& folder, FolderListing& listing);
  void add_series(const std::string& folder, const std::string& below, std::vector<FoundArray>& found);
  // `visit` gets each folder's path from `top`.
  void walk(const std::string& top, const std::string& below, int depth, std::vector<std::string> ancestors,
            FunctionRef<void(const std::string&)> visit);

  Storage& storage_;
  std::map<std::string, FolderListing> listings_;
};

// With one '/' between them, unless one is empty.
std::string joined(const std::string& folder, const std::string& name);

}  // namespace patchfeed
