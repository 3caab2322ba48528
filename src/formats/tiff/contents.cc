#include "formats/tiff/contents.h"

#include <tiffio.h>

#include "base/error.h"
#include "formats/tiff/directory.h"
#include "formats/tiff/geotags.h"
#include "formats/tiff/imagej.h"
#include "formats/tiff/series.h"

namespace patchfeed::tif {
namespace {

constexpr uint32_t kStkPlanesTag = 33629;
constexpr uint32_t kLsmTag = 34412;
constexpr uint16_t kAperioYcbcr = 33003;
constexpr int64_t kMaxDescriptionBytes = 64 * kMiB;
// Ours, with room for vectors to grow, and the library's tables against loops.
constexpr int64_t kBytesForAPage = 384;
constexpr int64_t kBytesForASeries = 1024;

void check_limits(const TiffFile& tiff, const File& file) {
  if (std::ssize(tiff.text_tag(TIFFTAG_IMAGEDESCRIPTION)) > kMaxDescriptionBytes) {
    fail(ErrorCode::kData, "{}: its description exceeds the limit of {}; write it again with less metadata",
         file.name(), bytes_text(kMaxDescriptionBytes));
  }
  // Its 32-bit offsets wrap around, and would give the wrong planes.
  if (tiff.has_tag(kLsmTag) && file.size() > UINT32_MAX) {
    fail(ErrorCode::kData, "{}: Zeiss LSM over 4 GiB is not supported; convert it to OME-TIFF with bfconvert",
         file.name());
  }
}

void read_meaning(const Probe& probe, TiffFile& tiff, Contents& contents) {
  const std::string_view description = tiff.text_tag(TIFFTAG_IMAGEDESCRIPTION);
  const PageType type = tiff.page().type;
  const Directory directory(*contents.file);
  contents.is_aperio = description.starts_with("Aperio");
  contents.stk_planes = tiff.count_of_rationals(kStkPlanesTag);
  contents.pixels_per_unit = {directory.rational(TIFFTAG_XRESOLUTION), directory.rational(TIFFTAG_YRESOLUTION)};
  contents.resolution_unit = tiff.resolution_unit();
  contents.geotags = read_geotags(tiff);
  contents.nodata = nodata_of(tiff.text_tag(kGdalNodataTag), type.dtype().value_or(DType::kUInt8));
  contents.band_scales =
      band_scales(probe, tiff.text_tag(kGdalMetadataTag), int64_t{type.shape[kPlane]} * type.shape[kSample]);
  contents.calibration = imagej_calibration(description);
  int64_t bytes = std::ssize(contents.geotags.ascii) + 16 * std::ssize(contents.band_scales);
  for (const auto& [tag, values] : contents.geotags.numbers) bytes += 128 + 8 * std::ssize(values);
  probe.memory.add(bytes);
}

}  // namespace

std::shared_ptr<const Contents> read_contents(const Probe& probe, const std::shared_ptr<const File>& file,
                                              Descriptions descriptions) {
  const bool describes = descriptions == Descriptions::kRead;
  HeaderMemory library_memory(probe.storage.budget, file->name());
  TiffFile tiff(file, 0, describes ? &library_memory : nullptr);
  check_limits(tiff, *file);
  Contents contents{file};
  const auto description = [&] { return describes ? tiff.text_tag(TIFFTAG_IMAGEDESCRIPTION) : ""; };
  probe.memory.add(Probe::kBytesForAFile + std::ssize(description()));
  contents.description = description();
  read_meaning(probe, tiff, contents);
  do {
    if (std::ssize(contents.pages) == kMaxPages) {
      fail(ErrorCode::kData, "{}: has more than {} pages; split it, or convert it to Zarr", file->name(), kMaxPages);
    }
    if (const std::string_view start = description().substr(0, kKiB); recorded_shape(start)) {
      probe.memory.add(kBytesForASeries + std::ssize(start));
      contents.shapes.emplace_back(contents.pages.size(), start);
    }
    const Page next = tiff.page();
    const bool may_start_series = !contents.pages.empty() && contents.pages.back().type != next.type;
    probe.memory.add(kBytesForAPage + (may_start_series ? kBytesForASeries : 0));
    Page& page = contents.pages.emplace_back(next);
    page.raw_offset = tiff.raw_offset(page);
    // Aperio tags it as RGB. Other writers mean RGB by the same number.
    if (contents.is_aperio && page.compression == kAperioYcbcr) page.ycbcr = true;
  } while (tiff.next_directory());
  contents.directory_bytes = tiff.directory_bytes();
  return std::make_shared<const Contents>(std::move(contents));
}

}  // namespace patchfeed::tif
