#include "formats/dicom/frames.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/header_fields.h"
#include "formats/unpacker.h"

namespace patchfeed::dicom {
namespace {

using std::string_view_literals::operator""sv;

constexpr int64_t kItemHeadBytes = 8;
constexpr int64_t kMaxFragments = 4 * kMaxFrames;

Coding coding_of(const Header& header) {
  // What follows "1.2.840.10008.1.2".
  constexpr std::array<std::pair<std::string_view, Coding>, 16> kSyntaxes{{{"", Coding::kNative},
                                                                           {".1", Coding::kNative},
                                                                           {".2", Coding::kBigEndian},
                                                                           {".1.99", Coding::kDeflated},
                                                                           {".4.50", Coding::kJpeg},
                                                                           {".4.51", Coding::kJpeg},
                                                                           {".4.57", Coding::kJpeg},
                                                                           {".4.70", Coding::kJpeg},
                                                                           {".4.80", Coding::kJpegLs},
                                                                           {".4.81", Coding::kJpegLs},
                                                                           {".4.90", Coding::kJpeg2000},
                                                                           {".4.91", Coding::kJpeg2000},
                                                                           {".4.201", Coding::kJpeg2000},
                                                                           {".4.202", Coding::kJpeg2000},
                                                                           {".4.203", Coding::kJpeg2000},
                                                                           {".5", Coding::kRle}}};
  const std::string_view syntax = header.data.text(Tag::kTransferSyntax);
  if (syntax.empty()) return header.data.has(Tag::kIsBigEndian) ? Coding::kBigEndian : Coding::kNative;
  constexpr std::string_view kRoot = "1.2.840.10008.1.2";
  for (const auto& [rest, coding] : kSyntaxes) {
    if (syntax.starts_with(kRoot) && syntax.substr(kRoot.size()) == rest) return coding;
  }
  fail(ErrorCode::kData, "{}: has the transfer syntax {}, which patchfeed does not read; export it uncompressed",
       header.file->name(), syntax);
}

Colour colour_of(const Header& header, const Pixels& pixels) {
  const std::string_view name = header.data.text(Tag::kPhotometric);
  if (pixels.samples == 1) {
    return name == "MONOCHROME1" ? Colour::kInvertedGrey : name == "PALETTE COLOR" ? Colour::kPalette : Colour::kGrey;
  }
  // JPEG 2000's decoder undoes its own transforms, and the others give every pixel its own chroma.
  if (name == "RGB" || name == "YBR_RCT" || name == "YBR_ICT") return Colour::kRgb;
  if (pixels.bits_allocated == 8 && name == "YBR_FULL") return Colour::kYbr;
  if (pixels.bits_allocated == 8 && name == "YBR_FULL_422") {
    return pixels.is_encapsulated() ? Colour::kYbr : Colour::kYbrHalved;
  }
  fail(ErrorCode::kData, "{}: its colours are neither RGB nor 8-bit YBR_FULL; export it as RGB", header.file->name());
}

Pixels pixels_of(const Header& header, const PixelPlace& place) {
  const auto value = [&](Tag tag, int otherwise) -> int {
    return header.data.binary<uint16_t>(tag).value_or(otherwise);
  };
  const int samples = value(Tag::kSamples, 1);
  int allocated = value(Tag::kBitsAllocated, 0);
  Pixels pixels{.rows = value(Tag::kRows, 0),
                .columns = value(Tag::kColumns, 0),
                .is_float = place.is_float != 0,
                .is_words = place.is_words != 0,
                .coding = coding_of(header)};
  // Its decoder gives a byte for each bit.
  if (allocated == 1 && pixels.coding == Coding::kJpeg2000) allocated = 8;
  if (pixels.area() == 0) fail_damaged(*header.file, "it has no rows or no columns");
  if (pixels.is_encapsulated() != (place.length == PixelPlace::kEncapsulated)) {
    fail_damaged(*header.file, "its pixels are not stored as its transfer syntax says");
  }
  const bool is_known = pixels.is_float  ? (allocated == 32 || allocated == 64) && !pixels.is_encapsulated()
                        : allocated == 1 ? samples == 1 && !pixels.is_encapsulated()
                                         : allocated == 8 || allocated == 16 || allocated == 32;
  if (!is_known || (samples != 1 && samples != 3)) {
    fail(ErrorCode::kData,
         "{}: has {} samples of {} bits to a pixel, which patchfeed does not read in its transfer syntax; export it "
         "uncompressed, with 8, 16 or 32 bits",
         header.file->name(), samples, allocated);
  }
  const int stored = pixels.is_float ? allocated : value(Tag::kBitsStored, allocated);
  if (stored == 0 || stored > allocated) fail_damaged(*header.file, "it stores no bits, or more than it allocates");
  const int end_bit = value(Tag::kHighBit, 0) + 1;
  pixels.samples = samples;
  pixels.bits_allocated = allocated;
  pixels.bits_stored = stored;
  pixels.lowest_bit = !pixels.is_encapsulated() && end_bit > stored && end_bit <= allocated ? end_bit - stored : 0;
  pixels.is_signed = !pixels.is_float && allocated > 1 && value(Tag::kPixelRepresentation, 0) == 1;
  pixels.colour = colour_of(header, pixels);
  if (pixels.colour == Colour::kYbrHalved && pixels.area() % 2 != 0) {
    fail_damaged(*header.file, "it has halved chroma, and an odd number of pixels");
  }
  pixels.is_planar = samples == 3 && pixels.colour != Colour::kYbrHalved && !pixels.is_encapsulated() &&
                     value(Tag::kPlanarConfiguration, 0) == 1;
  return pixels;
}

std::vector<StoredFrame> native_frames(const Header& header, const Pixels& pixels, const PixelPlace& place,
                                       int64_t count, HeaderMemory& memory) {
  const File& file = *header.file;
  const auto from = static_cast<int32_t>(header.data.number(Tag::kDeflatedFrom).value_or(0));
  const int64_t bits = pixels.frame_bits();
  const int64_t room = from > 0 ? max_unpacked_size(Packing::kDeflate, file.size()) : file.size() - place.offset;
  // Bytes that are swapped in pairs are read in pairs.
  const int64_t unit = pixels.coding == Coding::kBigEndian && pixels.is_words ? 16 : 8;
  const int64_t needed = round_up(count * bits, unit) / 8;
  if (needed > std::min(place.length, room)) {
    fail_damaged(file, fmt::format("its pixels take {} bytes, but it has {}", needed, std::min(place.length, room)));
  }
  // As where a writer has undone a compression, but kept its colours' name.
  if (pixels.colour == Colour::kYbrHalved && place.length >= count * pixels.area() * 3) {
    fail_damaged(file, "it has whole chroma, and calls it halved");
  }
  memory.add(count * kBytesForAFrame);
  std::vector<StoredFrame> frames;
  frames.reserve(count);
  for (int64_t bit = 0; bit < count * bits; bit += bits) {
    const int64_t first = bit - bit % unit;
    const Extent bytes{header.file, place.offset - from + first / 8, (round_up(bit + bits, unit) - first) / 8};
    frames.push_back({bytes, pixels, from, static_cast<uint8_t>(bit - first)});
  }
  return frames;
}

// The offsets of the frames' first fragments, by the table in the first item; empty if that does not list them.
std::vector<int64_t> listed_starts(const File& file, int64_t table, int64_t table_bytes, int64_t count) {
  if (table_bytes != 4 * count) return {};
  const std::string offsets = file.read_text(table, table_bytes);
  std::vector<int64_t> starts;
  starts.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    starts.push_back(table + table_bytes + HeaderFields(offsets, false).get<uint32_t>(0, i));
    const bool is_in_order = i == 0 ? starts[0] == table + table_bytes : starts[i] > starts[i - 1];
    if (!is_in_order || starts[i] >= file.size()) return {};
  }
  return starts;
}

// The same from the fragments themselves: each that starts a codestream starts a frame.
std::vector<int64_t> found_starts(const File& file, int64_t offset, Coding coding, int64_t count) {
  std::vector<int64_t> starts;
  for (int64_t fragments = 0; std::ssize(starts) <= count && fragments < kMaxFragments; ++fragments) {
    const std::string head = file.read_text(offset, 2 * kItemHeadBytes);
    if (std::ssize(head) < kItemHeadBytes || !head.starts_with("\xfe\xff\x00\xe0"sv)) break;
    const std::string_view content = std::string_view(head).substr(kItemHeadBytes);
    if (coding == Coding::kRle || content.starts_with("\xff\xd8\xff"sv) || content.starts_with("\xff\x4f\xff\x51"sv) ||
        content == "\0\0\0\x0cjP  "sv) {
      starts.push_back(offset);
    }
    offset += kItemHeadBytes + HeaderFields(head, false).get<uint32_t>(4);
  }
  return starts;
}

std::vector<StoredFrame> encapsulated_frames(const Header& header, const Pixels& pixels, int64_t offset, int64_t count,
                                             HeaderMemory& memory) {
  const File& file = *header.file;
  if (count * 2 * kItemHeadBytes > file.size() - offset) fail_damaged(file, "it is too short for its frames");
  memory.add(count * kBytesForAFrame);
  const std::string head = file.read_text(offset, kItemHeadBytes);
  const int64_t table = offset + kItemHeadBytes;
  const int64_t table_bytes = HeaderFields(head, false).get<uint32_t>(4);
  if (!head.starts_with("\xfe\xff\x00\xe0"sv) || table + table_bytes >= file.size()) {
    fail_damaged(file, "its pixels do not start with a table of offsets");
  }
  std::vector<int64_t> starts =
      count == 1 ? std::vector{table + table_bytes} : listed_starts(file, table, table_bytes, count);
  if (starts.empty()) starts = found_starts(file, table + table_bytes, pixels.coding, count);
  if (std::ssize(starts) != count)
    fail_damaged(file, fmt::format("it does not hold the {} frames that it lists", count));
  starts.push_back(file.size());
  std::vector<StoredFrame> frames;
  frames.reserve(count);
  for (int64_t i = 0; i < count; ++i) frames.push_back({{header.file, starts[i], starts[i + 1] - starts[i]}, pixels});
  return frames;
}

}  // namespace

int64_t Pixels::frame_bits() const { return area() * (colour == Colour::kYbrHalved ? 2 : samples) * bits_allocated; }

DType Pixels::dtype() const {
  return dtype_of_kind(is_float ? 'f' : is_signed ? 'i' : 'u', ceil_div(bits_allocated, 8)).value_or(DType::kUInt8);
}

std::vector<StoredFrame> frames_of(const Header& header, HeaderMemory& memory) {
  const std::string& name = header.file->name();
  if (header.data.has(Tag::kTotalPixelMatrixColumns)) {
    fail(ErrorCode::kData, "{}: holds the tiles of a whole slide, which patchfeed does not read from DICOM; {}", name,
         "convert it to OME-TIFF with bfconvert");
  }
  const std::optional<PixelPlace> place = header.data.binary<PixelPlace>(Tag::kPixelPlace);
  if (!place) fail_damaged(*header.file, "it ends before its pixels");
  const Pixels pixels = pixels_of(header, *place);
  const double count =
      header.data.has(Tag::kNumberOfFrames) ? header.data.number(Tag::kNumberOfFrames).value_or(-1) : 1;
  if (count < 0) fail_damaged(*header.file, "its number of frames is no number");
  if (count > kMaxFrames) {
    fail(ErrorCode::kData, "{}: has more than {} frames, which is the limit; export it in parts", name, kMaxFrames);
  }
  // Some writers put 0 for a single image.
  const int64_t frames = std::max<int64_t>(1, static_cast<int64_t>(count));
  return pixels.is_encapsulated() ? encapsulated_frames(header, pixels, place->offset, frames, memory)
                                  : native_frames(header, pixels, *place, frames, memory);
}

ValueTable value_table_of(const Header& header, const Pixels& pixels) {
  const bool is_palette = pixels.colour == Colour::kPalette;
  const DataSet holder = is_palette ? header.data : header.data.first_item(Tag::kModalityLut);
  if (!is_palette && (!holder.has(Tag::kLutData) || pixels.samples != 1)) return {};
  const Tag descriptor = is_palette ? Tag::kPaletteDescriptor : Tag::kLutDescriptor;
  const std::vector<Tag> tags =
      is_palette ? std::vector{Tag::kRedPalette, Tag::kGreenPalette, Tag::kBluePalette} : std::vector{Tag::kLutData};
  const uint16_t listed = holder.binary<uint16_t>(descriptor, 0).value_or(0);
  const size_t count = listed == 0 ? size_t{1} << 16 : listed;
  const uint16_t first = holder.binary<uint16_t>(descriptor, 1).value_or(0);
  const bool has_bytes = holder.binary<uint16_t>(descriptor, 2) == 8;
  ValueTable table{pixels.is_signed ? int64_t{static_cast<int16_t>(first)} : first, static_cast<int>(tags.size()),
                   is_palette && (has_bytes || pixels.bits_allocated <= 8) ? DType::kUInt8 : DType::kUInt16,
                   std::vector<uint16_t>(count * tags.size())};
  for (size_t channel = 0; channel < tags.size(); ++channel) {
    const std::string_view bytes = holder.bytes(tags[channel]).value_or("");
    const bool has_words = bytes.size() >= 2 * count;
    if ((!has_words && !(has_bytes && bytes.size() >= count)) || pixels.bits_allocated > 16) {
      fail(ErrorCode::kData,
           "{}: its palette or table of values is segmented or incomplete; export it with that applied",
           header.file->name());
    }
    const HeaderFields fields(bytes, false);
    for (size_t i = 0; i < count; ++i) {
      const uint16_t entry = has_words ? fields.get<uint16_t>(0, i) : fields.get<uint8_t>(0, i);
      table.entries[i * tags.size() + channel] = table.dtype == DType::kUInt8 && !has_bytes ? entry >> 8 : entry;
    }
  }
  return table;
}

}  // namespace patchfeed::dicom
