#include <algorithm>
#include <array>

#include "formats/codecs.h"
#include "formats/jpeg_state.h"
#include "formats/tiff/direct_blocks.h"

namespace patchfeed::tif {
namespace {

class Decoder {
 public:
  // The cause if it fails, or else null.
  const char* decode(const Page& page, std::string_view tables, std::span<const std::byte> stored,
                     std::span<std::byte> out, const std::optional<Box>& part) {
    const char* ours = nullptr;
    const char* theirs = state_.attempt([&] { ours = read(page, tables, stored, out, part); });
    return theirs != nullptr ? theirs : ours;
  }

 private:
  const char* read(const Page& page, std::string_view tables, std::span<const std::byte> stored,
                   std::span<std::byte> out, const std::optional<Box>& part) {
    jpeg_create_decompress(&state_);
    if (!tables.empty()) {
      jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(tables.data()), tables.size());
      if (jpeg_read_header(&state_, FALSE) != JPEG_HEADER_TABLES_ONLY) return "its JPEG tables are malformed";
    }
    jpeg_mem_src(&state_, reinterpret_cast<const uint8_t*>(stored.data()), stored.size());
    jpeg_read_header(&state_, TRUE);
    return read_rows(page, out, part);
  }

  const char* read_rows(const Page& page, std::span<std::byte> out, const std::optional<Box>& part) {
    const size_t row_bytes = size_t{page.block[kColumn]} * page.block[kSample];
    const size_t rows = out.size() / row_bytes;
    if (state_.image_width != page.block[kColumn] || state_.image_height < rows ||
        state_.image_height > page.block[kRow] || state_.num_components != static_cast<int>(page.block[kSample])) {
      return "its JPEG picture has another size";
    }
    // The page says what the samples are, whatever the stream's markers say. But only YCbCr is ever subsampled.
    const bool is_ycbcr =
        state_.num_components == 3 && (page.ycbcr || state_.max_h_samp_factor > 1 || state_.max_v_samp_factor > 1);
    state_.jpeg_color_space = is_ycbcr ? JCS_YCbCr : JCS_UNKNOWN;
    state_.out_color_space = is_ycbcr ? JCS_RGB : JCS_UNKNOWN;
    jpeg_start_decompress(&state_);
    const size_t end = part ? part->end(0) : rows;
    const size_t skipped = part ? skip_to(*part) * page.block[kSample] : 0;
    while (state_.output_scanline < end) {
      std::array<JSAMPROW, 16> lines{};
      const size_t count = std::min(lines.size(), end - state_.output_scanline);
      for (size_t i = 0; i < count; ++i) {
        lines[i] = reinterpret_cast<JSAMPROW>(&out[(state_.output_scanline + i) * row_bytes + skipped]);
      }
      jpeg_read_scanlines(&state_, lines.data(), count);
    }
    // Bytes that are left over show damage that the decoder passed.
    if (end == state_.output_height) jpeg_finish_decompress(&state_);
    return nullptr;
  }

  // Returns the column at which rows now start.
  size_t skip_to(const Box& part) {
    // Chroma is interpolated between neighbours, so the pixels at the edge of a crop are not the picture's.
    constexpr int64_t kMargin = 6;
    auto first = static_cast<JDIMENSION>(std::max<int64_t>(part.start[1] - kMargin, 0));
    auto width = static_cast<JDIMENSION>(std::min<int64_t>(part.end(1) + kMargin, state_.output_width) - first);
    jpeg_crop_scanline(&state_, &first, &width);
    if (part.start[0] > 0) jpeg_skip_scanlines(&state_, part.start[0]);
    return first;
  }

  JpegState state_;
};

}  // namespace

void decode_jpeg(const Page& page, std::string_view tables, std::span<const std::byte> stored, std::span<std::byte> out,
                 const std::optional<Box>& part) {
  Decoder decoder;
  if (const char* cause = decoder.decode(page, tables, stored, out, part)) throw ChunkFault(cause);
}

}  // namespace patchfeed::tif
