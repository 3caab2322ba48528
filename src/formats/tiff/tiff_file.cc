#include "formats/tiff/tiff_file.h"

#include <tiffio.h>

#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "formats/chunked_volume.h"
#include "formats/text_fields.h"
#include "formats/tiff/direct_blocks.h"

namespace patchfeed::tif {
namespace {

template <typename T>
T field(TIFF* handle, uint32_t tag, T otherwise = 0) {
  T value = otherwise;
  TIFFGetField(handle, tag, &value);
  return value;
}

// The values of a tag that libtiff may or may not know, which decides how it must be asked.
std::span<const std::byte> tag_bytes(TIFF* handle, uint32_t tag, TIFFDataType type) {
  const TIFFField* definition = TIFFFindField(handle, tag, TIFF_ANY);
  if (definition == nullptr || TIFFFieldDataType(definition) != type) return {};
  const void* data = nullptr;
  uint32_t count = 0;
  if (TIFFFieldPassCount(definition) == 0) {
    if (type != TIFF_ASCII || TIFFGetField(handle, tag, &data) == 0 || data == nullptr) return {};
    count = std::strlen(static_cast<const char*>(data));
  } else if (TIFFFieldReadCount(definition) == TIFF_VARIABLE2) {
    TIFFGetField(handle, tag, &count, &data);
  } else {
    uint16_t short_count = 0;
    TIFFGetField(handle, tag, &short_count, &data);
    count = short_count;
  }
  if (data == nullptr) return {};
  return {static_cast<const std::byte*>(data), static_cast<size_t>(count) * TIFFDataWidth(type)};
}

// These decoders only warn of damage, and go on to make values up.
bool only_warns(uint16_t compression) {
  return compression == COMPRESSION_PACKBITS || compression == COMPRESSION_CCITTRLE ||
         compression == COMPRESSION_CCITTRLEW || compression == COMPRESSION_CCITTFAX3 ||
         compression == COMPRESSION_CCITTFAX4 || compression == COMPRESSION_JPEG;
}

void read_roles(TIFF* handle, Page& page) {
  const auto subfile = field<uint32_t>(handle, TIFFTAG_SUBFILETYPE);
  const auto photometric = field<uint16_t>(handle, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
  page.is_reduced = (subfile & FILETYPE_REDUCEDIMAGE) != 0;
  page.is_mask = (subfile & FILETYPE_MASK) != 0;
  page.ycbcr = photometric == PHOTOMETRIC_YCBCR;
  page.white_is_zero = photometric == PHOTOMETRIC_MINISWHITE;
  uint16_t count = 0;
  const uint16_t* extra = nullptr;
  page.has_alpha = TIFFGetField(handle, TIFFTAG_EXTRASAMPLES, &count, &extra) != 0 && count > 0 &&
                   (extra[count - 1] == EXTRASAMPLE_ASSOCALPHA || extra[count - 1] == EXTRASAMPLE_UNASSALPHA);
}

}  // namespace

std::optional<DType> PageType::dtype() const {
  const bool whole_bytes = bits % 8 == 0;
  if (sample_format == SAMPLEFORMAT_IEEEFP) return whole_bytes ? dtype_of_kind('f', bits / 8) : std::nullopt;
  if (sample_format == SAMPLEFORMAT_INT) return whole_bytes ? dtype_of_kind('i', bits / 8) : std::nullopt;
  if ((sample_format != SAMPLEFORMAT_UINT && sample_format != SAMPLEFORMAT_VOID) || bits == 0) return std::nullopt;
  if (bits == 1) return DType::kBool;
  return whole_bytes || bits < 16 ? dtype_of_kind('u', ceil_div(bits, 8)) : std::nullopt;
}

std::string codec_name(uint16_t compression) {
  if (compression == COMPRESSION_NONE) return "";
  if (compression == COMPRESSION_ADOBE_DEFLATE) return "deflate";
  if (is_jpeg2000(compression)) return "JPEG 2000";
  if (compression == 50002 || compression == 52546) return "JPEG XL";
  const TIFFCodec* codec = TIFFFindCODEC(compression);
  return codec == nullptr ? fmt::format("number {}", compression) : lowercase(codec->name);
}

void check_supported(const Page& page, const std::string& name) {
  constexpr std::string_view kRemedy = "convert it in Python with tifffile.imwrite(OUT, tifffile.imread(IN))";
  if (!page.type.dtype()) {
    fail(ErrorCode::kData, "{}: TIFF samples of {} bits in format {} are not supported; save it as integers or floats",
         name, page.type.bits, page.type.sample_format);
  }
  if (!is_picture(page) && (TIFFIsCODECConfigured(page.compression) == 0 || page.compression == COMPRESSION_OJPEG)) {
    fail(ErrorCode::kData, "{}: TIFF compression {} is not supported; {}", name, codec_name(page.compression), kRemedy);
  }
  // libtiff reads no further than the first slice of these.
  if (page.raw_offset < 0 && (page.tiled ? page.block[kDepth] : page.type.shape[kDepth]) > 1) {
    fail(ErrorCode::kData, "{}: TIFF tiles or strips with a depth are not supported; {}", name, kRemedy);
  }
  if (page.subsampled) {
    fail(ErrorCode::kData, "{}: subsampled YCbCr outside JPEG is not supported; convert it with tiff2rgba", name);
  }
}

// No exception may cross the library, so these keep them.
struct TiffFile::Callbacks {
  static TiffFile& self(void* client) { return *static_cast<TiffFile*>(client); }

  static tmsize_t read(thandle_t client, void* buffer, tmsize_t size) {
    TiffFile& tiff = self(client);
    const auto offset = static_cast<int64_t>(std::min<uint64_t>(tiff.position_, tiff.file_->size()));
    const int64_t count = std::clamp<int64_t>(size, 0, tiff.file_->size() - offset);
    try {
      if (!tiff.admit_read(count)) return -1;
      tiff.file_->read(offset, {static_cast<std::byte*>(buffer), static_cast<size_t>(count)});
    } catch (...) {
      tiff.fault_ = std::current_exception();
      return -1;
    }
    tiff.position_ += count;
    return count;
  }

  static toff_t seek(thandle_t client, toff_t offset, int whence) {
    TiffFile& tiff = self(client);
    if (whence == SEEK_END) tiff.position_ = tiff.file_->size();
    return tiff.position_ = whence == SEEK_SET ? offset : tiff.position_ + offset;
  }

  static int on_error(TIFF* /*handle*/, void* client, const char* /*module*/, const char* format, va_list values) {
    std::array<char, 256> text{};
    std::vsnprintf(text.data(), text.size(), format, values);
    if (self(client).error_.empty()) self(client).error_ = text.data();
    return 1;
  }

  static int on_warning(TIFF* handle, void* client, const char* module, const char* format, va_list values) {
    return self(client).warnings_are_damage_ ? on_error(handle, client, module, format, values) : 1;
  }

  static TIFF* open(TiffFile& tiff, const char* mode) {
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return -1; };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t client) -> toff_t { return self(client).file_->size(); };
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), on_error, &tiff);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), on_warning, &tiff);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options.get(), max_encoded_size(ChunkedVolume::kMaxChunkBytes));
    return TIFFClientOpenExt("TIFF", mode, &tiff, read, write, seek, close, size, nullptr, nullptr, options.get());
  }
};

TiffFile::TiffFile(std::shared_ptr<const File> file, uint64_t directory, HeaderMemory* memory)
    : file_(std::move(file)), memory_(memory), handle_(nullptr, TIFFClose) {
  read_directory([&] {
    // m: no mapping. O: offsets of strips and tiles on demand. h: no directory yet.
    handle_.reset(Callbacks::open(*this, directory == 0 ? "rmO" : "rmOh"));
    return handle_ && (directory == 0 || TIFFSetSubDirectory(handle_.get(), directory) != 0);
  });
}

void TiffFile::read_directory(FunctionRef<bool()> read) {
  error_.clear();
  bytes_read_ = small_bytes_read_ = 0;
  in_directory_ = true;
  const bool succeeded = read();
  in_directory_ = false;
  // The library passes over a tag that it cannot read, so the file's own fault counts too.
  if (!succeeded || fault_) fail_with_last_error();
}

bool TiffFile::admit_read(int64_t count) {
  if (in_directory_ && count < kLargeTagBytes) {
    most_small_bytes_ = std::max(most_small_bytes_, small_bytes_read_ += count);
  }
  if (memory_ == nullptr) return !in_directory_ || count < kLargeTagBytes;
  // The library holds a tag twice while it stores it, and widens the places of strips.
  memory_->grow_to(bytes_read_ += (in_directory_ ? 2 : 8) * count);
  return true;
}

TiffFile::~TiffFile() = default;

void TiffFile::fail_with_last_error() const {
  if (fault_) std::rethrow_exception(fault_);
  fail(ErrorCode::kData, "{}: the TIFF file is truncated or damaged ({}); copy or write it again", file_->name(),
       error_.empty() ? "an invalid directory" : error_);
}

bool TiffFile::next_directory() {
  if (TIFFLastDirectory(handle_.get()) != 0) return false;
  read_directory([&] { return TIFFReadDirectory(handle_.get()) != 0; });
  return true;
}

Page TiffFile::page() {
  TIFF* handle = handle_.get();
  const uint32_t samples = field<uint16_t>(handle, TIFFTAG_SAMPLESPERPIXEL, 1);
  const bool apart = field<uint16_t>(handle, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  Page page{TIFFCurrentDirOffset(handle)};
  auto& shape = page.type.shape;
  shape = {apart ? samples : 1, field<uint32_t>(handle, TIFFTAG_IMAGEDEPTH, 1),
           field<uint32_t>(handle, TIFFTAG_IMAGELENGTH), field<uint32_t>(handle, TIFFTAG_IMAGEWIDTH),
           apart ? 1 : samples};
  page.type.bits = field<uint16_t>(handle, TIFFTAG_BITSPERSAMPLE, 1);
  page.type.sample_format = field<uint16_t>(handle, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
  page.compression = field<uint16_t>(handle, TIFFTAG_COMPRESSION, COMPRESSION_NONE);
  // The tag exists only for the codecs that have a predictor.
  const TIFFField* predictor = TIFFFindField(handle, TIFFTAG_PREDICTOR, TIFF_SHORT);
  if (predictor != nullptr && TIFFFieldPassCount(predictor) == 0)
    page.predictor = field<uint16_t>(handle, TIFFTAG_PREDICTOR, PREDICTOR_NONE);
  page.swapped = TIFFIsByteSwapped(handle) != 0;
  page.has_reversed_bits = field<uint16_t>(handle, TIFFTAG_FILLORDER) == FILLORDER_LSB2MSB;
  page.tiled = TIFFIsTiled(handle) != 0;
  page.block = {1, 1, std::min(shape[kRow], field<uint32_t>(handle, TIFFTAG_ROWSPERSTRIP, UINT32_MAX)), shape[kColumn],
                shape[kSample]};
  if (page.tiled) {
    page.block = {1, field<uint32_t>(handle, TIFFTAG_TILEDEPTH, 1), field<uint32_t>(handle, TIFFTAG_TILELENGTH),
                  field<uint32_t>(handle, TIFFTAG_TILEWIDTH), shape[kSample]};
  }
  if (std::ranges::count(shape, 0) + std::ranges::count(page.block, 0) > 0) fail_with_last_error();
  read_roles(handle, page);
  page.has_subdirectories = !subdirectories().empty();
  if (page.ycbcr) {
    if (page.compression == COMPRESSION_JPEG && !apart) {
      TIFFSetField(handle, TIFFTAG_JPEGCOLORMODE, JPEGCOLORMODE_RGB);
    } else if (!is_jpeg2000(page.compression) || apart) {
      uint16_t across = 1;
      uint16_t down = 1;
      TIFFGetFieldDefaulted(handle, TIFFTAG_YCBCRSUBSAMPLING, &across, &down);
      page.subsampled = across != 1 || down != 1;
    }
  }
  return page;
}

int64_t TiffFile::raw_offset(const Page& page) {
  TIFF* handle = handle_.get();
  const auto& shape = page.type.shape;
  if (page.compression != COMPRESSION_NONE || page.tiled || page.type.bits % 8 != 0 || page.type.bits == 0 ||
      page.has_reversed_bits) {
    return -1;
  }
  const int64_t row_bytes = checked_product({shape[kColumn], shape[kSample]}, page.type.bits / 8);
  const int64_t bytes = checked_product({shape[kPlane], shape[kDepth], shape[kRow], row_bytes});
  const uint64_t first = TIFFGetStrileOffset(handle, 0);
  if (bytes < 0 || first == 0 || first > kMaxCount) return -1;
  // libtiff counts no strips beyond the first slice of a deep image, so only a single run of those is known.
  if (shape[kDepth] > 1)
    return TIFFGetStrileByteCount(handle, 0) >= static_cast<uint64_t>(bytes) ? static_cast<int64_t>(first) : -1;
  const int64_t strips_in_plane = ceil_div(shape[kRow], page.block[kRow]);
  uint64_t next = first;
  for (int64_t strip = 0; strip < strips_in_plane * shape[kPlane]; ++strip) {
    const int64_t rows = std::min<int64_t>(page.block[kRow], shape[kRow] - strip % strips_in_plane * page.block[kRow]);
    const auto size = static_cast<uint64_t>(rows * row_bytes);
    if (TIFFGetStrileOffset(handle, strip) != next || TIFFGetStrileByteCount(handle, strip) < size) return -1;
    next += size;
  }
  return static_cast<int64_t>(first);
}

std::string_view TiffFile::text_tag(uint32_t tag) const {
  const std::span<const std::byte> bytes = tag_bytes(handle_.get(), tag, TIFF_ASCII);
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return text.substr(0, text.find('\0'));
}

std::span<const double> TiffFile::doubles_tag(uint32_t tag) const {
  const std::span<const std::byte> bytes = tag_bytes(handle_.get(), tag, TIFF_DOUBLE);
  return {reinterpret_cast<const double*>(bytes.data()), bytes.size() / sizeof(double)};
}

std::span<const uint16_t> TiffFile::shorts_tag(uint32_t tag) const {
  const std::span<const std::byte> bytes = tag_bytes(handle_.get(), tag, TIFF_SHORT);
  return {reinterpret_cast<const uint16_t*>(bytes.data()), bytes.size() / sizeof(uint16_t)};
}

int64_t TiffFile::count_of_rationals(uint32_t tag) const {
  return std::ssize(tag_bytes(handle_.get(), tag, TIFF_RATIONAL)) / TIFFDataWidth(TIFF_RATIONAL);
}

bool TiffFile::has_tag(uint32_t tag) const { return TIFFFindField(handle_.get(), tag, TIFF_ANY) != nullptr; }

std::vector<uint64_t> TiffFile::subdirectories() const {
  uint16_t count = 0;
  const uint64_t* offsets = nullptr;
  if (TIFFGetField(handle_.get(), TIFFTAG_SUBIFD, &count, &offsets) == 0) return {};
  return {offsets, offsets + count};
}

double TiffFile::resolution_unit() const {
  const auto unit = field<uint16_t>(handle_.get(), TIFFTAG_RESOLUTIONUNIT, RESUNIT_NONE);
  return unit == RESUNIT_INCH ? 0.0254 : unit == RESUNIT_CENTIMETER ? 0.01 : 0;
}

uint32_t TiffFile::block_number(const Page& page, const Coords& start) const {
  if (!page.tiled && page.type.shape[kDepth] > 1) throw ChunkFault("strips of an image with a depth are not supported");
  return page.tiled ? TIFFComputeTile(handle_.get(), start[kColumn], start[kRow], start[kDepth], start[kPlane])
                    : TIFFComputeStrip(handle_.get(), start[kRow], start[kPlane]);
}

void TiffFile::fail_block(const Page& page, uint32_t number) const {
  if (fault_) std::rethrow_exception(fault_);
  throw ChunkFault(fmt::format("{} {} of {} is damaged ({})", page.tiled ? "tile" : "strip", number, file_->name(),
                               error_.empty() ? "it is missing or cut short" : error_));
}

std::optional<Extent> TiffFile::locate_block(const Page& page, const Coords& start) {
  error_.clear();
  const uint32_t number = block_number(page, start);
  int missing = 0;
  const uint64_t size = TIFFGetStrileByteCountWithErr(handle_.get(), number, &missing);
  const uint64_t offset = missing == 0 ? TIFFGetStrileOffsetWithErr(handle_.get(), number, &missing) : 0;
  const auto file_size = static_cast<uint64_t>(file_->size());
  if (missing == 0 && (offset > file_size || size > file_size - offset)) error_ = "it lies beyond the file's end";
  if (missing != 0 || fault_ || !error_.empty()) fail_block(page, number);
  if (size == 0 && offset == 0) return std::nullopt;
  return Extent{file_, static_cast<int64_t>(offset), static_cast<int64_t>(size)};
}

bool TiffFile::read_block(const Page& page, const Coords& start, std::span<std::byte> out) {
  const std::optional<Extent> stored = locate_block(page, start);
  if (!stored) return false;
  const uint32_t number = block_number(page, start);
  // libtiff would read on into whatever follows.
  if (page.compression == COMPRESSION_NONE && stored->size < std::ssize(out)) error_ = "it is cut short";
  const auto read = page.tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  warnings_are_damage_ = only_warns(page.compression);
  const bool is_whole = error_.empty() && read(handle_.get(), number, out.data(), std::ssize(out)) == std::ssize(out);
  warnings_are_damage_ = false;
  if (!is_whole || fault_ || !error_.empty()) fail_block(page, number);
  return true;
}

}  // namespace patchfeed::tif
