#include "io/array_writer.h"

#include <filesystem>

#include "core/error.h"
#include "formats/text_fields.h"
#include "formats/volume.h"
#include "io/raw_file.h"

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

std::unique_ptr<ArrayWriter> open_writer(const OutputSpec& spec) {
  const Opener open = opener_for(spec.name, spec.shared);
  if (spec.dtype == DType::kBFloat16)
    fail(ErrorCode::kUsage, "{}: no file format has bfloat16; choose another dtype", spec.name);
  if (!spec.shared) check_free(spec.file(), spec.overwrite);
  make_folder_for(spec.file());
  return open(spec);
}

}  // namespace patchfeed
