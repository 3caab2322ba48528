#pragma once

#include <string>
#include <string_view>
#include <vector>

// Finding arrays in folders. Formats go by content, but a listing goes by name, so that it can pass over a README and
// still report a damaged scan.
namespace patchfeed {

// The end of `name` that marks an array, such as ".nii.gz"; or empty.
std::string_view array_extension(std::string_view name);

// The names in a folder, sorted, without hidden ones.
struct FolderListing {
  std::vector<std::string> arrays;  // files, and Zarr folders
  std::vector<std::string> folders;
  std::vector<std::string> others;
};
// Throws kData.
FolderListing list_folder(const std::string& folder);

// The arrays' paths from `folder`, at most `depth` folders down. Links are followed, but not in circles.
std::vector<std::string> arrays_under(const std::string& folder, int depth);

bool is_zarr_folder(const std::string& path);

}  // namespace patchfeed
