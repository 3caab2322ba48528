#pragma once

#include <functional>
#include <vector>

#include "formats/writing/array_writer.h"
#include "formats/writing/raw_file.h"

namespace patchfeed {

// An array in an unnamed file beside the output, for formats that are written in order while boxes come in any.
class ScratchArray {
 public:
  // The output has the spec's axes in `order`, slowest first.
  ScratchArray(const WriterSpec& spec, std::vector<int> order);

  // On the spec's axes.
  void write(const View& elements) const { array_.write(elements); }
  // These are on the output's.
  [[nodiscard]] const Coords& shape() const { return shape_; }
  void read(const MutableView& target);
  // How many elements it reads for each that is asked for, at most.
  [[nodiscard]] int64_t overread() const;

 private:
  std::vector<int> order_;
  Coords shape_;
  Descriptor file_;
  RawArray array_;
  std::vector<std::byte> buffer_;
};

// A file of a header and then all elements.
struct DenseLayout {
  enum class Packing { kNone, kGzip, kZlib, kGzipWithHeader };

  std::vector<int> order;  // the spec's axes as the file has them, slowest first
  Packing packing = Packing::kNone;
  // Called again at the end, with the bytes that follow the header. Its length must not change.
  std::function<std::string(int64_t data_bytes)> header;
};
std::unique_ptr<ArrayWriter> open_dense_writer(const WriterSpec& spec, DenseLayout layout);

// The geometry's axes by kind, in that order of kinds, which must have all four.
std::vector<int> axes_by_kind(const Geometry& geometry, std::initializer_list<AxisKind> kinds);

}  // namespace patchfeed
