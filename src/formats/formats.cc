#include "formats/formats.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/b2nd/b2nd.h"
#include "formats/dense_volume.h"
#include "formats/dicom/dicom.h"
#include "formats/format.h"
#include "formats/format_names.h"
#include "formats/polygons/geojson.h"
#include "formats/tissue_mask.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

// Those with the weakest signatures come last.
const std::array kFileFormats{&kDicomFormat,     &kGeoJsonFormat, &kSlideFormat, &kPictureFormat,
                              &kNpyFormat,       &kZarrFormat,    &kNpzFormat,   &kNrrdFormat,
                              &kTiffFormat,      &kNiftiFormat,   &kB2ndFormat,  &kHdf5Format,
                              &kMetaImageFormat, &kMghFormat,     &kMrcFormat,   &kSegyFormat};
const std::array kFolderFormats{&kZarrFormat,       &kN5Format,          &kPrecomputedFormat,
                                &kTiffSlicesFormat, &kDicomFolderFormat, &kPictureSlicesFormat};

Probe probe_path(Storage& storage, ArrayName name) {
  const FileTable::Entry entry = storage.files.look_at(name.file);
  storage.disk_cache.remove_orphans(remote_mount(entry.status.mount, entry.status.is_local));
  if (entry.is_folder()) return {storage, name};
  const fs::path path = name.file;
  if (path.filename() == "zarr.json" || path.filename() == ".zarray" || path.filename() == ".zgroup") {
    storage.files.open(name.file);
    return {storage, {path.has_parent_path() ? path.parent_path() : ".", name.inner}};
  }
  if (auto header = nifti_header_beside(storage, name.file)) name.file = std::move(*header);
  return Probe::of_file(storage, name);
}

const Format& format_of(const Probe& probe) {
  const std::string& name = probe.name.file;
  if (probe.file && probe.head.empty()) fail(ErrorCode::kData, "{}: the file is empty; copy or write it again", name);
  std::vector<std::string> names;
  using Formats = std::span<const Format* const>;
  for (const Format* format : probe.file ? Formats(kFileFormats) : Formats(kFolderFormats)) {
    if (format->matches(probe)) return *format;
    names.emplace_back(format->name);
  }
  refuse_foreign_format(probe);
  if (!probe.file) fail(ErrorCode::kData, "{}: a folder that holds no Zarr, DICOM series or slices; name a file", name);
  fail(
      ErrorCode::kData,
      "{}: not a format that patchfeed reads, or cut off in its header; convert it to one of {}, or give its shape and "
      "dtype in the spec if it is raw",
      name, list_text(names));
}

std::vector<std::string> sorted_arrays(const Format& format, const Probe& probe) {
  std::vector<std::string> arrays = format.list(probe);
  std::ranges::sort(arrays);
  return arrays;
}

std::string unnamed_array(const Format& format, const Probe& probe) {
  if (auto inner = format.main_array != nullptr ? format.main_array(probe) : std::nullopt) return *inner;
  const std::string& file = probe.name.file;
  const std::vector<std::string> arrays = sorted_arrays(format, probe);
  if (arrays.empty()) fail(ErrorCode::kData, "{}: holds no array; check that it is the right file", file);
  if (arrays.size() > 1) {
    fail(ErrorCode::kData, "{}: holds {} arrays ({}); name one, as in {}:{}", file, arrays.size(), list_text(arrays),
         file, arrays.front());
  }
  return arrays.front();
}

}  // namespace

std::vector<std::string> format_names() {
  std::set<std::string> names;
  for (const Format* format : kFileFormats) names.emplace(format->name);
  for (const Format* format : kFolderFormats) names.emplace(format->name);
  return {names.begin(), names.end()};
}

std::unique_ptr<Volume> open_volume(Storage& storage, const ArrayName& name) {
  if (names_tissue_mask(name)) return open_tissue_mask(storage, name);
  Probe probe = probe_path(storage, name);
  const Format& format = format_of(probe);
  if (format.list == nullptr && !name.inner.empty()) {
    fail(ErrorCode::kData, "{}: a {} file holds one array; leave out ':{}'", name.file, format.name, name.inner);
  }
  if (format.list != nullptr && name.inner.empty()) probe.name.inner = unnamed_array(format, probe);
  return format.open(probe);
}

std::unique_ptr<Volume> open_raw_volume(Storage& storage, const ArrayName& name, const RawLayout& layout) {
  if (!name.inner.empty()) {
    fail(ErrorCode::kData, "{}: a raw file holds one array; leave out ':{}'", name.file, name.inner);
  }
  const auto file = storage.files.open(name.file);
  const ArrayInfo info{.format = "raw", .shape = layout.shape, .encoding = layout.encoding};
  const int64_t bytes = checked_product(layout.shape, size_of(layout.encoding.dtype));
  // The size is the only check there is on the layout, so a file that is too long is refused as well.
  if (bytes < 0 || layout.offset < 0 || file->size() - layout.offset != bytes) {
    fail(ErrorCode::kData,
         "{}: has {} bytes, but {} of {} takes {} after an offset of {}; correct the shape, dtype or offset", name.file,
         file->size(), shape_text(layout.shape), name_of(layout.encoding.dtype), bytes, layout.offset);
  }
  return make_dense_volume(storage, name.file, info, {{{file, layout.offset}}});
}

std::vector<std::string> list_arrays(Storage& storage, const std::string& path,
                                     std::vector<std::string>* broken_links) {
  Probe probe = probe_path(storage, {path, ""});
  probe.broken_links = broken_links;
  const Format& format = format_of(probe);
  return format.list == nullptr ? std::vector<std::string>{""} : sorted_arrays(format, probe);
}

}  // namespace patchfeed
