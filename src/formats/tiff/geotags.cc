#include "formats/tiff/geotags.h"

#include <tiffio.h>

#include <cmath>

#include "formats/tiff/tiff_file.h"

namespace patchfeed::tif {
namespace {

// Pixel scale, tie points, transformation and double parameters.
constexpr std::array kDoubleTags{33550, 33922, 34264, 34736};
constexpr int kKeyDirectoryTag = 34735;
constexpr int kAsciiTag = 34737;
// Larger tags are grids of tie points, which would not fit a message.
constexpr size_t kMaxValues = 4096;

// libtiff writes only tags that it has been told of.
bool declare(TIFF* handle, int tag, TIFFDataType type) {
  static std::array<char, 8> name{"GeoTIFF"};
  const TIFFFieldInfo field{static_cast<uint32_t>(tag),
                            TIFF_VARIABLE,
                            TIFF_VARIABLE,
                            type,
                            FIELD_CUSTOM,
                            1,
                            static_cast<unsigned char>(type != TIFF_ASCII),
                            name.data()};
  return TIFFMergeFieldInfo(handle, &field, 1) == 0;
}

}  // namespace

GeoTags read_geotags(std::shared_ptr<const File> file, const Coords& shape) {
  TiffFile tiff(std::move(file));
  const auto page = tiff.page().type.shape;
  if (shape.rank() < 2 || shape.end()[-1] != page[kColumn] || shape.end()[-2] != page[kRow]) return {};
  GeoTags tags{.ascii = std::string(tiff.text_tag(kAsciiTag).substr(0, kMaxValues))};
  const auto keep = [&](int tag, auto values) {
    if (values.empty() || values.size() > kMaxValues) return;
    if (std::ranges::all_of(values, [](double value) { return std::isfinite(value); }))
      tags.numbers[tag].assign(values.begin(), values.end());
  };
  for (const int tag : kDoubleTags) keep(tag, tiff.doubles_tag(tag));
  keep(kKeyDirectoryTag, tiff.shorts_tag(kKeyDirectoryTag));
  return tags;
}

bool write_geotags(tiff* handle, const GeoTags& tags) {
  for (const auto& [tag, values] : tags.numbers) {
    const bool is_keys = tag == kKeyDirectoryTag;
    const std::vector<uint16_t> keys(values.begin(), is_keys ? values.end() : values.begin());
    const void* data = is_keys ? static_cast<const void*>(keys.data()) : values.data();
    if (!declare(handle, tag, is_keys ? TIFF_SHORT : TIFF_DOUBLE) ||
        TIFFSetField(handle, tag, static_cast<int>(values.size()), data) == 0) {
      return false;
    }
  }
  return tags.ascii.empty() ||
         (declare(handle, kAsciiTag, TIFF_ASCII) && TIFFSetField(handle, kAsciiTag, tags.ascii.c_str()) != 0);
}

}  // namespace patchfeed::tif
