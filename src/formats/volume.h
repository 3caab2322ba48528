#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/description.h"
#include "base/digest.h"
#include "base/dtype.h"
#include "base/parallel.h"
#include "base/view.h"
#include "cache/reader.h"

namespace patchfeed {

// FILE, or FILE:/inner for an array in a container.
struct ArrayName {
  std::string file;
  std::string inner;  // empty, or starts with '/'

  static ArrayName parse(const std::string& given);
  [[nodiscard]] std::string text() const { return inner.empty() ? file : file + ":" + inner; }
};

enum class Access {
  kInPlace,   // read from the file as it lies
  kUnpacked,  // unpacked whole into the disk cache
  kDecoded,   // decoded chunk by chunk
};

// A coarser copy of an array, with the same axes and channels.
struct Level {
  ArrayName name;  // for open_volume(), which gives it a spacing and an affine of its own
  Coords shape;
  std::vector<double> scale;   // for each axis, the array's voxels in one of the level's
  std::vector<double> offset;  // and the array's index at the middle of the level's first voxel
};

// A named part of a label, in a file whose parts may overlap.
struct Segment {
  std::string name;
  int64_t layer = 0;  // the index on the channel axis, or 0 without one
  int64_t value = 1;
};

// What a header says. Axes come slowest first.
struct ArrayInfo {
  std::string format;
  Coords shape;
  Encoding encoding;
  std::optional<int> channel_axis;     // only where the file says
  std::vector<double> spacing;         // empty, or one for each axis, 0 where unknown
  std::vector<NamedAxis> axes;         // empty, or one for each axis
  double unit = 0;                     // of `spacing` on the spatial axes, and of the affine; see unit_named()
  std::optional<Affine> affine;        // only where the file says where it lies
  std::optional<Affine> other_affine;  // a second one that the header holds, as NIfTI's qform beside its sform
  Frame frame = Frame::kPlain;
  std::string crs;  // under kMap: "EPSG:32633", or other text that is equal for equal systems; empty if unknown
  // Under kPatient, a hash of DICOM's FrameOfReferenceUID, or 0. Coordinates compare only within one such frame.
  uint64_t frame_of_reference = 0;
  // The affine is what a writer puts for an array whose place it was not given.
  bool is_placeholder = false;
  bool is_cropped = false;    // its writer leaves out the background around a label, as Slicer does
  std::vector<Level> levels;  // of its pyramid, finest first
  // For what is written from the array.
  std::optional<NiftiForms> nifti;
  GeoTags geotags;
  // The label's classes by value, where the file names them.
  std::map<int64_t, std::string> class_names;
  std::vector<Segment> segments;  // in the file's order
  // The stored value that marks a missing voxel, where the file says. A long double holds any 64-bit integer.
  std::optional<long double> nodata;
  bool shows_nodata_as_nan = false;  // in `open` and `convert`, as the file's own tools do; only for float values
  bool is_label = false;             // the file says that its values name classes or objects
  bool has_shifted_labels = false;   // if it is a label, then -128 means 0; see as_label()
  // The dtype that the file declares, where its attributes make the values another. Saved state knows an array by this
  // one, so that it outlives a correction of what files mean.
  std::optional<DType> declared_dtype;
  Coords declared_shape;           // likewise, where padding is left out; else of rank 0
  std::string modality;            // DICOM's code, such as CT, MR or PT; or empty
  std::vector<std::string> notes;  // for `inspect`: what else the reader made of the header, each as a short phrase
  int64_t held_bytes = 0;          // memory that the open volume keeps beyond a few KiB
  Access access = Access::kInPlace;
  Coords chunk;       // of rank 0 unless chunked
  std::string codec;  // empty unless compressed

  // As stored but uncompressed. Throws kData naming `name` if the shape is negative or absurdly large.
  [[nodiscard]] int64_t checked_bytes(const std::string& name) const;
  // The axes that the affine's columns stand for, fastest first: the last three of kind kSpace, or where there are
  // none, of those that are neither channel nor time.
  [[nodiscard]] std::vector<int> placed_axes() const;
};

// The chunks of an array that has a file for each chunk or shard. An absent one reads as the fill value.
struct ChunkCount {
  int64_t all = 0;
  int64_t absent = 0;
  std::string first_absent;  // as messages name it
};

// Adds an axis to a shape read from `name`. Throws kData beyond kMaxRank.
void add_axis(Coords& shape, int64_t length, const std::string& name);

// One array of any format. Opening reads headers only. After prepare(), the const methods are thread-safe.
class Volume {
 public:
  Volume(const Volume&) = delete;
  Volume& operator=(const Volume&) = delete;
  virtual ~Volume() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const ArrayInfo& info() const { return info_; }
  // Differs between arrays, and changes when a backing file does. Cache keys derive from it. For Zarr the first call
  // looks at every chunk file, so call it only where a cache needs it.
  [[nodiscard]] virtual const Digest& version() const { return version_; }

  // Call it before the first read. It is cheap, since reads unpack and decode what they need. Returns false if the
  // volumes that are open do not fit the disk cache together.
  virtual bool prepare(Heartbeat /*heartbeat*/) { return true; }
  // What one thread sets aside for a pass over a volume.
  static constexpr int64_t kPrepareBytes = int64_t{2} << 20;

  // Hands `box`, which must lie inside the array, to `sink` in disjoint pieces of stored values, in any order.
  // Throws kData rather than deliver a value that the file does not hold.
  virtual void read(const Box& box, Reader& reader, PieceSink sink) const = 0;
  // Adds to `plan` what reading `box` needs. It passes over faults of the data, which the read reports.
  virtual void plan(const Box& box, ReadPlan& plan) const = 0;
  // For a reader that has no fetcher: has the kernel start on `box`.
  void read_ahead(const Box& box) const;

  // Puts all that belongs in the disk cache there, after prepare(). Returns false if some of it did not fit.
  [[nodiscard]] virtual bool warm(int /*threads*/, Heartbeat /*heartbeat*/) const { return true; }

  // Looks for every chunk that `box` touches. Empty for other kinds of array.
  [[nodiscard]] virtual std::optional<ChunkCount> count_chunks(const Box& /*box*/, Heartbeat /*heartbeat*/) const {
    return std::nullopt;
  }

  // The bytes that would be resident if all of it were mapped.
  [[nodiscard]] virtual int64_t mappable_bytes() const = 0;
  // The memory that one thread's read needs when the block cache has no room.
  [[nodiscard]] virtual int64_t working_bytes() const { return 0; }

 protected:
  Volume(std::string name, ArrayInfo info, const Digest& version);

 private:
  std::string name_;
  ArrayInfo info_;
  Digest version_;
};

}  // namespace patchfeed
