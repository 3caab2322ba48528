#pragma once

#include <memory>
#include <string>

#include "base/geometry.h"
#include "base/view.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

class SharedZarr;

struct OutputSpec {
  std::string name;  // the extension chooses the format; FILE:/inner for HDF5
  Coords shape;
  DType dtype = DType::kUInt8;
  bool has_channels = false;  // on the first axis
  Coords chunk;
  Geometry geometry;
  bool overwrite = false;
  // Set if other processes write other chunks of the same array, which only Zarr allows.
  SharedZarr* shared = nullptr;
  std::string codec;  // empty for the format's usual one
  int level = 1;

  [[nodiscard]] std::string file() const;
  [[nodiscard]] int spatial_rank() const { return shape.rank() - (has_channels ? 1 : 0); }
};

// Writes one array, which appears under its name only when finished, unless it is shared. Faults are Errors.
class ArrayWriter {
 public:
  virtual ~ArrayWriter() = default;
  // `elements` is dense, and made of whole chunks, less what lies beyond the array. What is never written is zero.
  virtual void write(const View& elements) = 0;
  virtual void finish() = 0;
};

// Throws kUsage if no format has the name's extension, or if that cannot be `shared`.
void check_output_name(const std::string& name, bool shared);
// Whether the name's format stores OutputSpec::chunk.
bool has_chunks(const std::string& name);
// Throws kUsage if the format lacks the codec, or the codec the level.
void check_codec(const OutputSpec& spec);
// `dtype`, or a wider one where the name's format lacks it.
DType stored_dtype(const std::string& name, DType dtype);
// Throws if something has the name already and `overwrite` is not set.
void check_free(const std::string& path, bool overwrite);
// Throws for all else that would stop open_writer(): a dtype or rank that the format lacks, a folder that cannot be
// written, or an existing output that not even `overwrite` may replace. It changes nothing.
void check_writable(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_writer(const OutputSpec& spec);

// Each format's part of those two.
void check_hdf5_output(const OutputSpec& spec);
void check_tiff_output(const OutputSpec& spec);
void check_zarr_output(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_hdf5_writer(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_nifti_writer(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_npy_writer(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_tiff_writer(const OutputSpec& spec);
std::unique_ptr<ArrayWriter> open_zarr_writer(const OutputSpec& spec);

}  // namespace patchfeed
