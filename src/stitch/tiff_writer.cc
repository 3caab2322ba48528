#include <tiffio.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/text.h"
#include "formats/tiff/geotags.h"
#include "stitch/array_writer.h"
#include "stitch/raw_file.h"
#include "stitch/staging.h"

namespace patchfeed {
namespace {

constexpr int64_t kStripBytes = 256 * kKiB;

// A page for each plane, in deflated strips. The channels of a 2-D image are one page's samples, as GDAL has bands.
class TiffWriter final : public ArrayWriter {
 public:
  explicit TiffWriter(const OutputSpec& spec)
      : spec_(spec),
        file_(spec.name),
        scratch_(scratch_beside(spec.name)),
        array_{scratch_.get(), 0, spec.shape, size_of(spec.dtype), spec.name} {
    array_.allocate();
  }

  // Strips are written in order, and boxes come in any.
  void write(const View& elements) override { array_.write(elements); }

  void finish() override {
    const int64_t height = spec_.shape[spec_.shape.rank() - 2];
    const int64_t row_bytes = spec_.shape[spec_.shape.rank() - 1] * array_.element_size;
    const int64_t rows = std::clamp<int64_t>(kStripBytes / row_bytes, 1, height);
    const int64_t planes = array_.end() / row_bytes / height;
    const int64_t samples = spec_.spatial_rank() == 2 ? planes : 1;
    std::vector<std::byte> strip(rows * row_bytes);
    {
      const std::unique_ptr<TIFF, void (*)(TIFF*)> tiff(
          TIFFOpen(file_.temporary_path().c_str(), array_.end() > 3 * kGiB ? "w8" : "w"), TIFFClose);
      if (!tiff) fail_to_write(spec_.name);
      for (int64_t plane = 0; plane < planes; ++plane) {
        if (plane % samples == 0) describe_page(tiff.get(), samples, rows);
        if (plane == 0) describe_file(tiff.get(), planes);
        for (int64_t row = 0; row < height; row += rows) {
          const std::span part = std::span(strip).first(std::min(rows, height - row) * row_bytes);
          const uint32_t number = TIFFComputeStrip(tiff.get(), row, plane % samples);
          require(read_fully(scratch_.get(), (plane * height + row) * row_bytes, part) == std::ssize(part) &&
                  TIFFWriteEncodedStrip(tiff.get(), number, part.data(), std::ssize(part)) >= 0);
        }
        if ((plane + 1) % samples == 0) require(TIFFWriteDirectory(tiff.get()) != 0);
      }
    }
    file_.publish();
  }

 private:
  void require(bool succeeded) const {
    if (!succeeded) fail_to_write(spec_.name);
  }
  template <typename... Values>
  void set(TIFF* tiff, uint32_t tag, Values... values) const {
    require(TIFFSetField(tiff, tag, values...) != 0);
  }

  void describe_page(TIFF* tiff, int64_t samples, int64_t rows) const {
    const char kind = kind_of(spec_.dtype);
    set(tiff, TIFFTAG_IMAGEWIDTH, static_cast<uint32_t>(spec_.shape[spec_.shape.rank() - 1]));
    set(tiff, TIFFTAG_IMAGELENGTH, static_cast<uint32_t>(spec_.shape[spec_.shape.rank() - 2]));
    set(tiff, TIFFTAG_BITSPERSAMPLE, static_cast<int>(8 * array_.element_size));
    set(tiff, TIFFTAG_SAMPLEFORMAT,
        kind == 'f'   ? SAMPLEFORMAT_IEEEFP
        : kind == 'i' ? SAMPLEFORMAT_INT
                      : SAMPLEFORMAT_UINT);
    set(tiff, TIFFTAG_SAMPLESPERPIXEL, static_cast<int>(samples));
    set(tiff, TIFFTAG_PLANARCONFIG, samples > 1 ? PLANARCONFIG_SEPARATE : PLANARCONFIG_CONTIG);
    set(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    set(tiff, TIFFTAG_ROWSPERSTRIP, static_cast<uint32_t>(rows));
    set(tiff, TIFFTAG_COMPRESSION, COMPRESSION_ADOBE_DEFLATE);
    set(tiff, TIFFTAG_ZIPQUALITY, spec_.level);
    if (std::vector<uint16_t> extra(samples - 1, EXTRASAMPLE_UNSPECIFIED); !extra.empty()) {
      set(tiff, TIFFTAG_EXTRASAMPLES, static_cast<int>(extra.size()), extra.data());
    }
    const std::vector<double>& spacing = spec_.geometry.spacing;
    if (spec_.geometry.geotags.numbers.empty() && !spacing.empty() && spacing.back() > 0 && spacing.end()[-2] > 0) {
      set(tiff, TIFFTAG_RESOLUTIONUNIT, RESUNIT_NONE);
      set(tiff, TIFFTAG_XRESOLUTION, 1 / spacing.back());
      set(tiff, TIFFTAG_YRESOLUTION, 1 / spacing.end()[-2]);
    }
  }

  // ImageJ's description carries the slices' spacing, and tifffile's any shape.
  void describe_file(TIFF* tiff, int64_t planes) const {
    const Geometry& geometry = spec_.geometry;
    const bool imagej_dtype =
        spec_.dtype == DType::kUInt8 || spec_.dtype == DType::kUInt16 || spec_.dtype == DType::kFloat32;
    std::vector<std::string> lengths;
    for (const int64_t length : spec_.shape) lengths.push_back(std::to_string(length));
    std::string text = fmt::format(R"({{"shape": [{}]}})", list_text(lengths));
    if (imagej_dtype && planes > 1 && spec_.shape.rank() == 3 && geometry.spacing.size() == 3 &&
        geometry.spacing[0] > 0) {
      text = fmt::format("ImageJ=1.11a\nimages={0}\nslices={0}\nspacing={1}\n{2}", planes, geometry.spacing[0],
                         geometry.units == Geometry::kMicrometres ? "unit=micron\n" : "");
    }
    set(tiff, TIFFTAG_IMAGEDESCRIPTION, text.c_str());
    require(tif::write_geotags(tiff, geometry.geotags));
  }

  OutputSpec spec_;
  OutputFile file_;
  Descriptor scratch_;
  RawArray array_;
};

}  // namespace

void check_tiff_output(const OutputSpec& spec) {
  if (spec.spatial_rank() < 2)
    fail(ErrorCode::kUsage, "{}: TIFF needs two spatial axes; write another format", spec.name);
}

std::unique_ptr<ArrayWriter> open_tiff_writer(const OutputSpec& spec) { return std::make_unique<TiffWriter>(spec); }

}  // namespace patchfeed
