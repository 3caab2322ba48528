#include "stitch/array_writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "formats/text_fields.h"
#include "formats/volume.h"
#include "stitch/raw_file.h"

namespace patchfeed {
namespace {

namespace fs = std::filesystem;

using Opener = std::unique_ptr<ArrayWriter> (*)(const OutputSpec&);

Opener opener_for(const std::string& name, bool shared) {
  constexpr std::array<std::pair<std::string_view, Opener>, 8> kWriters{{
      {".npy", open_npy_writer},
      {".h5", open_hdf5_writer},
      {".hdf5", open_hdf5_writer},
      {".zarr", open_zarr_writer},
      {".nii", open_nifti_writer},
      {".nii.gz", open_nifti_writer},
      {".tif", open_tiff_writer},
      {".tiff", open_tiff_writer},
  }};
  const ArrayName array = ArrayName::parse(name);
  for (const auto& [extension, open] : kWriters) {
    if (!lowercase(array.file).ends_with(extension)) continue;
    if (shared && open != open_zarr_writer) {
      fail(ErrorCode::kUsage,
           "{}: under shard: block several ranks write one array; name a .zarr, or use shard: subject", name);
    }
    if (!array.inner.empty() && open != open_hdf5_writer) {
      fail(ErrorCode::kUsage, "{}: only HDF5 output has an inner path; leave out ':{}'", name, array.inner);
    }
    return open;
  }
  fail(ErrorCode::kUsage, "{}: end the name in .npy, .h5, .zarr, .nii, .nii.gz or .tif", name);
}

}  // namespace

std::string OutputSpec::file() const { return ArrayName::parse(name).file; }

void check_output_name(const std::string& name, bool shared) { opener_for(name, shared); }

bool has_chunks(const std::string& name) {
  const Opener open = opener_for(name, false);
  return open == open_hdf5_writer || open == open_zarr_writer;
}

void check_codec(const OutputSpec& spec) {
  // The usual one comes first.
  std::vector<std::string> codecs{"none"};
  const Opener open = opener_for(spec.name, false);
  if (open == open_zarr_writer) codecs = {"zstd", "blosc", "gzip", "none"};
  if (open == open_hdf5_writer) codecs = {"gzip", "none"};
  if (open == open_tiff_writer || (open == open_nifti_writer && lowercase(spec.name).ends_with(".gz")))
    codecs = {"gzip"};
  const std::string& codec = spec.codec.empty() ? codecs.front() : spec.codec;
  if (std::ranges::count(codecs, codec) == 0) {
    fail(ErrorCode::kUsage, "{}: a file of this extension has no codec '{}'; use {}", spec.name, codec,
         list_text(codecs));
  }
  const int highest = codec == "zstd" ? 19 : codec == "none" ? 1 : 9;
  if (spec.level < 1 || spec.level > highest) {
    fail(ErrorCode::kUsage, "{}: codec {} has no level {}; {}", spec.name, codec, spec.level,
         highest == 1 ? "leave it out" : fmt::format("give 1 to {}", highest));
  }
}

DType stored_dtype(const std::string& name, DType dtype) {
  const Opener open = opener_for(name, false);
  if (dtype == DType::kBFloat16 || (dtype == DType::kFloat16 && open == open_nifti_writer)) return DType::kFloat32;
  return dtype == DType::kBool && (open == open_nifti_writer || open == open_tiff_writer) ? DType::kUInt8 : dtype;
}

void check_free(const std::string& path, bool overwrite) {
  std::error_code absent;
  if (!overwrite && fs::exists(fs::symlink_status(path, absent))) {
    fail(ErrorCode::kData, "{}: exists; choose another name, or set overwrite", path);
  }
}

void check_writable(const OutputSpec& spec) {
  const Opener open = opener_for(spec.name, false);
  if (const DType stored = stored_dtype(spec.name, spec.dtype); stored != spec.dtype) {
    fail(ErrorCode::kUsage, "{}: its format has no {}; choose {}", spec.name, name_of(spec.dtype), name_of(stored));
  }
  std::error_code absent;
  if (open != open_zarr_writer && fs::is_directory(fs::symlink_status(spec.file(), absent))) {
    fail(ErrorCode::kData, "{}: is a folder, so it is not replaced; choose another name", spec.file());
  }
  fs::path folder = fs::absolute(spec.file()).parent_path();
  while (fs::symlink_status(folder, absent).type() == fs::file_type::not_found) folder = folder.parent_path();
  if (faccessat(AT_FDCWD, (folder / ".").c_str(), W_OK | X_OK, AT_EACCESS) != 0) fail_to_write(spec.file());
  if (open == open_hdf5_writer) check_hdf5_output(spec);
  if (open == open_tiff_writer) check_tiff_output(spec);
  if (open == open_zarr_writer) check_zarr_output(spec);
}

std::unique_ptr<ArrayWriter> open_writer(const OutputSpec& spec) {
  const Opener open = opener_for(spec.name, spec.shared != nullptr);
  if (spec.shared != nullptr) return open(spec);
  check_free(spec.file(), spec.overwrite);
  check_writable(spec);
  make_folder_for(spec.file());
  return open(spec);
}

}  // namespace patchfeed
