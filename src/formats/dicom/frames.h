#pragma once

#include <memory>
#include <vector>

#include "cache/storage.h"
#include "formats/dicom/header.h"
#include "formats/volume.h"

// A file's pixels, as frames.
namespace patchfeed::dicom {

inline constexpr int64_t kMaxFrames = 1'000'000;
// All that is noted about one, while a volume opens.
inline constexpr int64_t kBytesForAFrame = 640;

enum class Coding : uint8_t { kNative, kBigEndian, kDeflated, kJpeg, kJpegLs, kJpeg2000, kRle };
enum class Colour : uint8_t { kGrey, kInvertedGrey, kPalette, kRgb, kYbr, kYbrHalved };

// How the samples of a file's frames are stored.
struct Pixels {
  int32_t rows = 0;
  int32_t columns = 0;
  uint8_t samples = 1;
  uint8_t bits_allocated = 0;
  uint8_t bits_stored = 0;
  uint8_t lowest_bit = 0;
  bool is_signed = false;
  bool is_float = false;
  bool is_planar = false;
  bool is_words = false;
  Colour colour = Colour::kGrey;
  Coding coding = Coding::kNative;

  [[nodiscard]] int64_t area() const { return int64_t{rows} * columns; }
  // Uncompressed.
  [[nodiscard]] int64_t frame_bits() const;
  // Single bits become bytes.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] bool is_encapsulated() const { return coding >= Coding::kJpeg; }
};

struct StoredFrame {
  Extent bytes;  // fragments come with their heads; in a deflated file, it counts in the inflated stream
  Pixels pixels;
  int32_t deflated_from = 0;
  uint8_t first_bit = 0;  // within `bytes`
};

// A palette, or a modality's table: what each stored value stands for.
struct ValueTable {
  int64_t first = 0;  // the value that the first entry is for
  int channels = 1;
  DType dtype = DType::kUInt16;
  std::vector<uint16_t> entries;  // each one's channels together; empty if there is no table

  bool operator==(const ValueTable&) const = default;
};

// In the file's order. Throws kData if the file is too short for them, or of a kind that is not read.
std::vector<StoredFrame> frames_of(const Header& header, HeaderMemory& memory);
ValueTable value_table_of(const Header& header, const Pixels& pixels);

// An array of (frame, row, column) and, for colours, of red, green and blue. The frames must agree in their rows,
// columns, samples and allocated bits. Unless there is a table, unused bits are left as they are.
std::unique_ptr<Volume> make_frame_volume(Storage& storage, const std::string& name, std::vector<StoredFrame> frames,
                                          ValueTable table);

}  // namespace patchfeed::dicom
