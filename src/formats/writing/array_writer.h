#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/geometry.h"
#include "base/view.h"
#include "patchfeed/dtype.h"

namespace patchfeed {

class ZarrRun;

struct WriterSpec {
  std::string name;  // the extension chooses the format; FILE:/inner for HDF5
  Coords shape;
  DType dtype = DType::kUInt8;
  Coords chunk;
  Geometry geometry;
  std::optional<long double> nodata;  // a value of `dtype`
  bool has_mask = false;              // only where OutputFormat::holds_mask says so
  bool may_move_axes = false;         // time and channels, where the format prefers another order
  bool overwrite = false;
  // Set if the array is written in place, by several ranks or several attempts, which only Zarr allows.
  ZarrRun* run = nullptr;
  std::string codec;  // empty for the format's usual one
  int level = 1;

  [[nodiscard]] std::string file() const;
};

// Writes one array, which appears under its name only when finished, unless it is written in place. Faults are Errors.
class ArrayWriter {
 public:
  virtual ~ArrayWriter() = default;
  // `elements` is dense, and made of whole chunks, less what lies beyond the array. What is never written is zero, or
  // in a Zarr its nodata. Only a Zarr's may be called by several threads at once.
  virtual void write(const View& elements) = 0;
  // Dense bytes over rows and columns, which are 0 where a pixel is missing.
  virtual void write_mask(const View& /*valid*/) {}
  virtual void finish() = 0;
};

// A row of the table in array_writer.cc. The functions other than `open` may be null.
struct OutputFormat {
  std::string_view extensions;  // between spaces, the usual one first
  std::string_view codecs;      // likewise
  std::unique_ptr<ArrayWriter> (*open)(const WriterSpec&) = nullptr;
  // Throws for an array that it cannot hold, or an existing output that not even `overwrite` may replace.
  void (*check)(const WriterSpec&) = nullptr;
  // The dtype that stands in for one that it lacks, or the same one.
  DType (*widen)(DType) = nullptr;
  // Whether it holds all of the geometry's place.
  bool (*holds_place)(const Geometry&) = nullptr;
  bool (*holds_mask)(const Geometry&) = nullptr;
  bool holds_nodata = false;
  bool has_chunks = false;
  bool has_inner_path = false;
  bool is_folder = false;  // so it can be written in place, and to a bucket
};

// Throws kUsage if no format has the name's extension, or if that cannot be written there.
const OutputFormat& output_format(const std::string& name);
// Throws kUsage if the format lacks the codec, or the codec the level.
void check_codec(const WriterSpec& spec);
// `dtype`, or a wider one where the name's format lacks it.
DType stored_dtype(const std::string& name, DType dtype);
// Whether anything has the name, on a disk or in a bucket.
bool is_taken(const std::string& path);
// Throws if something has the name already and `overwrite` is not set.
void check_free(const std::string& path, bool overwrite);
// Throws for all else that would stop open_writer(): a dtype or rank that the format lacks, a folder that cannot be
// written, or an existing output that not even `overwrite` may replace. It changes nothing.
void check_writable(const WriterSpec& spec);
std::unique_ptr<ArrayWriter> open_writer(const WriterSpec& spec);

// A `widen` for formats that have neither bool nor float16.
DType widen_to_c_type(DType dtype);

extern const OutputFormat kHdf5Output, kMetaImageOutput, kMrcOutput, kNiftiOutput, kNpyOutput, kNrrdOutput,
    kPackedNiftiOutput, kTiffOutput, kZarrOutput;

}  // namespace patchfeed
