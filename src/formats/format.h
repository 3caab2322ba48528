#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "cache/storage.h"
#include "formats/header_memory.h"
#include "formats/unpacker.h"
#include "formats/volume.h"

namespace patchfeed {

// What a format is recognised by: content, never the file's name.
struct Probe {
  Storage& storage;
  ArrayName name;
  std::shared_ptr<const File> file;                  // null for a folder
  Packing packing = Packing::kNone;                  // of the whole file
  std::string head;                                  // the first kHeadBytes, unpacked; fewer if the file is shorter
  std::vector<std::string>* broken_links = nullptr;  // if set, listing adds to it
  // Formats add to it whatever grows with the header, before they allocate that.
  mutable HeaderMemory memory{storage.budget, name.file};

  static constexpr int64_t kHeadBytes = 1024;
  // What each further file that an array is made of takes, with its name.
  static constexpr int64_t kBytesForAFile = 1024;
  static Probe of_file(Storage& storage, const ArrayName& name);
  // The head at any length. Formats bound `length` first.
  [[nodiscard]] std::string read_head(int64_t length) const;
  // For formats that jump about in their file. Throws kData if it is packed.
  void require_unpacked(std::string_view format) const;
  // A file that this one names; a relative name starts at this one's folder.
  [[nodiscard]] std::shared_ptr<const File> open_beside(std::string_view other) const;
};

// One row of a table in formats.cc.
struct Format {
  std::string_view name;
  bool (*matches)(const Probe&);
  // For a container, the probe's inner path is one that `list` or `main_array` could give, or the user's.
  std::unique_ptr<Volume> (*open)(const Probe&);
  // The inner paths of a container's arrays. Null for a format with one array to a file.
  std::vector<std::string> (*list)(const Probe&) = nullptr;
  // The array that is meant when none is named, for containers that can have such a one.
  std::optional<std::string> (*main_array)(const Probe&) = nullptr;
};

extern const Format kHdf5Format;
extern const Format kMetaImageFormat;
extern const Format kMghFormat;
extern const Format kMrcFormat;
extern const Format kN5Format;
extern const Format kNiftiFormat;
extern const Format kNpyFormat;
extern const Format kNpzFormat;
extern const Format kNrrdFormat;
extern const Format kPrecomputedFormat;
extern const Format kSlideFormat;
extern const Format kPictureFormat;
extern const Format kPictureSlicesFormat;
extern const Format kSegyFormat;
extern const Format kTiffFormat;
extern const Format kTiffSlicesFormat;
extern const Format kZarrFormat;

// The header of a NIfTI or Analyze pair, if `path` is its image file, which has no content to be known by.
std::optional<std::string> nifti_header_beside(Storage& storage, const std::string& path);

// Throws kData with a way to convert, if the file or folder is of a well-known format that is not read.
void refuse_foreign_format(const Probe& probe);

// The names in a folder under the roots, in no order, without hidden ones. Throws kData or kAccess.
std::vector<std::string> names_in_folder(const Probe& probe, const std::string& folder);

}  // namespace patchfeed
