#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tiffio.h>

#include <limits>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/tiff/geotags.h"
#include "formats/tiff/output_geotags.h"
#include "formats/writing/dense_writer.h"
#include "formats/writing/staging.h"

namespace patchfeed {
namespace {

constexpr int64_t kStripBytes = 256 * kKiB;
constexpr int64_t kTileSide = 256;
constexpr int kNodataTag = 42113;

// A page for each plane. But the channels of a 2-D image are one page's samples, as GDAL has bands, and so are the
// times of a map without channels. Channels that come last stay with their pixel.
struct Layout {
  explicit Layout(const WriterSpec& spec) {
    const std::vector<int> space = spec.geometry.axes_of(AxisKind::kSpace);
    const int last = spec.shape.rank() - 1;
    const bool is_film = !spec.geometry.axes_of(AxisKind::kTime).empty() && spec.geometry.frame != Frame::kMap;
    const bool has_bands = space.size() == 2 && last == 2 && !is_film;
    is_interleaved = space.back() == last - 1 && spec.geometry.axes[last].kind != AxisKind::kTime;
    for (int axis = 0; axis <= last - (is_interleaved ? 1 : 0); ++axis) {
      if (axis == space.end()[-2] || axis == space.back()) continue;
      order.push_back(axis);
      planes *= spec.shape[axis];
    }
    row_axis = static_cast<int>(order.size());
    order.insert(order.end(), space.end() - 2, space.end());
    if (is_interleaved) order.push_back(last);
    planes_in_page = has_bands ? planes : 1;
    samples = is_interleaved ? spec.shape[last] : planes_in_page;
  }

  std::vector<int> order;
  int row_axis = 0;  // in that order
  bool is_interleaved = false;
  int64_t planes = 1;
  int64_t planes_in_page = 1;
  int64_t samples = 1;
};

class TiffWriter final : public ArrayWriter {
 public:
  explicit TiffWriter(const WriterSpec& spec)
      : spec_(spec),
        layout_(spec),
        geotags_(tif::geotags_for(spec.geometry)),
        file_(spec.name),
        scratch_(spec, layout_.order),
        height_(scratch_.shape()[layout_.row_axis]),
        width_(scratch_.shape()[layout_.row_axis + 1]),
        pixel_bytes_(size_of(spec.dtype) * (layout_.is_interleaved ? layout_.samples : 1)),
        block_(is_tiled() ? Coords{kTileSide, kTileSide}
                          : Coords{std::clamp<int64_t>(kStripBytes / width_ / pixel_bytes_, 1, height_), width_}) {
    if (spec.has_mask) mask_.emplace(WriterSpec{.name = spec.name, .shape = {height_, width_}}, std::vector{0, 1});
  }

  void write(const View& elements) override { scratch_.write(elements); }
  void write_mask(const View& valid) override {
    if (mask_) mask_->write(valid);
  }

  void finish() override {
    {
      const bool is_big = spec_.shape.product() * size_of(spec_.dtype) > 3 * kGiB;
      const std::unique_ptr<TIFF, void (*)(TIFF*)> tiff(TIFFOpen(file_.temporary_path().c_str(), is_big ? "w8" : "w"),
                                                        TIFFClose);
      if (!tiff) fail_to_write(spec_.name);
      for (int64_t plane = 0; plane < layout_.planes; ++plane) {
        if (plane % layout_.planes_in_page == 0) describe_page(tiff.get());
        if (plane == 0) describe_file(tiff.get());
        write_plane(tiff.get(), plane);
        if ((plane + 1) % layout_.planes_in_page == 0) require(TIFFWriteDirectory(tiff.get()) != 0);
      }
      if (mask_) write_mask_page(tiff.get(), *mask_);
    }
    file_.publish();
  }

 private:
  [[nodiscard]] bool is_tiled() const { return !geotags_.numbers.empty(); }
  void require(bool succeeded) const {
    if (!succeeded) fail_to_write(spec_.name);
  }
  template <typename... Values>
  void set(TIFF* tiff, uint32_t tag, Values... values) const {
    require(TIFFSetField(tiff, tag, values...) != 0);
  }

  // A tile is whole even where it leaves the image, and a strip is not.
  void write_block(TIFF* tiff, const Box& block, int64_t sample, std::span<std::byte> bytes) const {
    const auto y = static_cast<uint32_t>(block.start[0]);
    const auto plane = static_cast<uint16_t>(sample);
    if (is_tiled()) {
      require(TIFFWriteTile(tiff, bytes.data(), static_cast<uint32_t>(block.start[1]), y, 0, plane) >= 0);
    } else {
      const int64_t size = std::ssize(bytes) / block_[0] * block.size[0];
      require(TIFFWriteEncodedStrip(tiff, TIFFComputeStrip(tiff, y, plane), bytes.data(), size) >= 0);
    }
  }

  void write_plane(TIFF* tiff, int64_t plane) {
    const int row = layout_.row_axis;
    Box box = Box::whole(scratch_.shape());
    const Coords position = unravel(plane, Coords(std::span(box.size.begin(), row)));
    for (int axis = 0; axis < row; ++axis) {
      box.start[axis] = position[axis];
      box.size[axis] = 1;
    }
    box.size[row] = block_[0];
    box.size[row + 1] = block_[1];
    const Coords strides = c_strides(box.size, size_of(spec_.dtype));
    std::vector<std::byte> bytes;
    for_each_tile(Box::whole({height_, width_}), block_, [&](const Box& block) {
      for (int axis = 0; axis < 2; ++axis) {
        box.start[row + axis] = block.start[axis];
        box.size[row + axis] = block.size[axis];
      }
      bytes.assign(block_.product() * pixel_bytes_, std::byte{0});
      scratch_.read({bytes.data(), box, strides});
      write_block(tiff, block, plane % layout_.planes_in_page, bytes);
    });
  }

  // GDAL's internal mask.
  void write_mask_page(TIFF* tiff, ScratchArray& mask) const {
    set(tiff, TIFFTAG_SUBFILETYPE, FILETYPE_MASK);
    set(tiff, TIFFTAG_BITSPERSAMPLE, 1);
    set(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MASK);
    set(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    describe_blocks(tiff);
    const Coords padded{block_[0], round_up(block_[1], 8)};
    std::vector<std::byte> valid;
    std::vector<std::byte> bits;
    for_each_tile(Box::whole({height_, width_}), block_, [&](const Box& block) {
      valid.assign(padded.product(), std::byte{0});
      bits.assign(valid.size() / 8, std::byte{0});
      mask.read({valid.data(), block, c_strides(padded, 1)});
      for (size_t i = 0; i < valid.size(); ++i) {
        if (valid[i] != std::byte{0}) bits[i / 8] |= std::byte{0x80} >> (i % 8);
      }
      write_block(tiff, block, 0, bits);
    });
    require(TIFFWriteDirectory(tiff) != 0);
  }

  void describe_blocks(TIFF* tiff) const {
    set(tiff, TIFFTAG_IMAGEWIDTH, static_cast<uint32_t>(width_));
    set(tiff, TIFFTAG_IMAGELENGTH, static_cast<uint32_t>(height_));
    set(tiff, is_tiled() ? TIFFTAG_TILELENGTH : TIFFTAG_ROWSPERSTRIP, static_cast<uint32_t>(block_[0]));
    if (is_tiled()) set(tiff, TIFFTAG_TILEWIDTH, static_cast<uint32_t>(block_[1]));
    set(tiff, TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
    set(tiff, TIFFTAG_ZIPQUALITY, spec_.level);
  }

  void describe_page(TIFF* tiff) const {
    const char kind = kind_of(spec_.dtype);
    const int64_t samples = layout_.samples;
    const bool is_rgb = layout_.is_interleaved && samples == 3 && spec_.dtype == DType::kUInt8;
    set(tiff, TIFFTAG_BITSPERSAMPLE, static_cast<int>(8 * size_of(spec_.dtype)));
    set(tiff, TIFFTAG_SAMPLEFORMAT,
        kind == 'f'   ? SAMPLEFORMAT_IEEEFP
        : kind == 'i' ? SAMPLEFORMAT_INT
                      : SAMPLEFORMAT_UINT);
    set(tiff, TIFFTAG_SAMPLESPERPIXEL, static_cast<int>(samples));
    set(tiff, TIFFTAG_PLANARCONFIG, layout_.planes_in_page > 1 ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
    set(tiff, TIFFTAG_PHOTOMETRIC, is_rgb ? PHOTOMETRIC_RGB : PHOTOMETRIC_MINISBLACK);
    describe_blocks(tiff);
    if (std::vector<uint16_t> extra(is_rgb ? 0 : samples - 1, EXTRASAMPLE_UNSPECIFIED); !extra.empty()) {
      set(tiff, TIFFTAG_EXTRASAMPLES, static_cast<int>(extra.size()), extra.data());
    }
    if (is_tiled() || spacing_of(0) <= 0 || spacing_of(1) <= 0) return;
    const std::string unit = unit_name(spec_.geometry.unit);
    set(tiff, TIFFTAG_RESOLUTIONUNIT, unit == "cm" ? RESUNIT_CENTIMETER : unit == "in" ? RESUNIT_INCH : RESUNIT_NONE);
    set(tiff, TIFFTAG_XRESOLUTION, 1 / spacing_of(1));
    set(tiff, TIFFTAG_YRESOLUTION, 1 / spacing_of(0));
  }

  // Of rows (0), columns (1) or slices (-1).
  [[nodiscard]] double spacing_of(int from_rows) const {
    return spec_.geometry.spacing[layout_.order[layout_.row_axis + from_rows]];
  }

  // Without it, readers take time for slices or channels.
  [[nodiscard]] std::string axes_entry() const {
    if (spec_.geometry.axes_of(AxisKind::kTime).empty() || layout_.planes_in_page > 1) return "";
    std::string space = std::string("ZYX").substr(3 - spec_.geometry.axes_of(AxisKind::kSpace).size());
    std::string letters;
    for (const int axis : layout_.order) {
      const AxisKind kind = spec_.geometry.axes[axis].kind;
      letters += kind == AxisKind::kSpace     ? space[0]
                 : kind == AxisKind::kTime    ? 'T'
                 : kind == AxisKind::kChannel ? 'C'
                                              : 'Q';
      if (kind == AxisKind::kSpace) space.erase(0, 1);
    }
    if (layout_.is_interleaved) letters.back() = 'S';
    return fmt::format(R"(, "axes": "{}")", letters);
  }

  // ImageJ's description carries the unit and the slices' spacing, and tifffile's any shape.
  [[nodiscard]] std::string description() const {
    const Geometry& geometry = spec_.geometry;
    const bool is_stack = spec_.shape.rank() == 3 && geometry.axes_of(AxisKind::kSpace).size() == 3 &&
                          layout_.planes > 1 && spacing_of(-1) > 0;
    const bool is_image = spec_.shape.rank() == 2 && geometry.unit != 0 && geometry.is_placed();
    if (is_tiled() || !(is_stack || is_image))
      return fmt::format(R"({{"shape": [{}]{}}})", fmt::join(scratch_.shape(), ", "), axes_entry());
    std::string text = "ImageJ=1.11a\n";
    if (is_stack) text += fmt::format("images={0}\nslices={0}\nspacing={1}\n", layout_.planes, spacing_of(-1));
    const std::string unit = unit_name(geometry.unit);
    return unit.empty() ? text
                        : text + fmt::format("unit={}\n", unit == "um"   ? "micron"
                                                          : unit == "in" ? "inch"
                                                                         : unit);
  }

  void describe_file(TIFF* tiff) const {
    set(tiff, TIFFTAG_IMAGEDESCRIPTION, description().c_str());
    require(tif::write_geotags(tiff, geotags_));
    if (!spec_.nodata) return;
    static std::array<char, 16> name{"GDALNoDataValue"};
    const TIFFFieldInfo field{kNodataTag, TIFF_VARIABLE, TIFF_VARIABLE, TIFF_ASCII, FIELD_CUSTOM, 1, 0, name.data()};
    require(TIFFMergeFieldInfo(tiff, &field, 1) == 0);
    const std::string text = kind_of(spec_.dtype) == 'f' ? fmt::format("{}", static_cast<double>(*spec_.nodata))
                                                         : fmt::format("{:.0f}", *spec_.nodata);
    set(tiff, kNodataTag, text.c_str());
  }

  WriterSpec spec_;
  Layout layout_;
  GeoTags geotags_;
  OutputFile file_;
  ScratchArray scratch_;
  std::optional<ScratchArray> mask_;
  int64_t height_;
  int64_t width_;
  int64_t pixel_bytes_;
  Coords block_;  // a tile or a strip
};

void check_tiff_output(const WriterSpec& spec) {
  if (spec.geometry.axes_of(AxisKind::kSpace).size() < 2)
    fail(ErrorCode::kUsage, "{}: TIFF needs two spatial axes; write another format", spec.name);
  if (Layout(spec).samples > std::numeric_limits<uint16_t>::max())
    fail(ErrorCode::kUsage, "{}: TIFF has at most 65,535 bands; write another format", spec.name);
}

// Off a map it has only a spacing, and that of slices only in a plain stack.
bool holds_place(const Geometry& geometry) {
  constexpr int kGeoKeysTag = 34735;
  if (geometry.frame == Frame::kMap)
    return geometry.crs.empty() || tif::geotags_for(geometry).numbers.contains(kGeoKeysTag);
  const size_t space = geometry.axes_of(AxisKind::kSpace).size();
  const Affine affine = geometry.affine_or_spacing();
  for (size_t row = 0; row < space; ++row) {
    if (affine[row][row] != step_of(affine, row) || affine[row][3] != 0) return false;
  }
  return space < 3 || geometry.axes.size() == 3;
}

bool holds_mask(const Geometry& geometry) {
  return geometry.axes_of(AxisKind::kSpace).size() == 2 && geometry.spacing_without_channels().size() == 2;
}

}  // namespace

const OutputFormat kTiffOutput{
    .extensions = ".tif .tiff",
    .codecs = "gzip",
    .open = [](const WriterSpec& spec) -> std::unique_ptr<ArrayWriter> { return std::make_unique<TiffWriter>(spec); },
    .check = check_tiff_output,
    .widen = [](DType dtype) { return dtype == DType::kBool ? DType::kUInt8 : dtype; },
    .holds_place = holds_place,
    .holds_mask = holds_mask,
    .holds_nodata = true};

}  // namespace patchfeed
