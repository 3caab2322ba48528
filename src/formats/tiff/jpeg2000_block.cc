#include <openjpeg.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <new>

#include "formats/aligned_heap.h"
#include "formats/codecs.h"
#include "formats/text_fields.h"
#include "formats/tiff/direct_blocks.h"

namespace patchfeed::tif {
namespace {

constexpr uint64_t kMaxInnerTiles = 64;

// The codestream within `stored`, which may wrap it in a JP2 file. The library allocates for whatever its header
// claims, so that is compared with the page first.
std::string_view checked_codestream(const Page& page, std::span<const std::byte> stored, int64_t rows) {
  std::string_view stream(reinterpret_cast<const char*>(stored.data()), stored.size());
  stream.remove_prefix(std::min(stream.find("\xff\x4f\xff\x51"), stream.size()));
  if (stream.size() < 42) throw ChunkFault("it holds no JPEG 2000 picture");
  const auto number = [&](size_t at, size_t bytes) {
    uint64_t value = 0;
    for (const char byte : stream.substr(at, bytes)) value = value << 8U | static_cast<uint8_t>(byte);
    return static_cast<int64_t>(value);
  };
  const int64_t width = number(8, 4);
  const int64_t height = number(12, 4);
  const bool starts_at_zero = number(16, 8) == 0 && number(32, 8) == 0;
  if (!starts_at_zero || width != page.block[kColumn] || height < rows || height > page.block[kRow] ||
      number(40, 2) != page.block[kSample]) {
    throw ChunkFault("its JPEG 2000 picture has another size");
  }
  const int64_t tiles =
      ceil_div(width, std::max<int64_t>(number(24, 4), 1)) * ceil_div(height, std::max<int64_t>(number(28, 4), 1));
  if (static_cast<uint64_t>(tiles) > kMaxInnerTiles) throw ChunkFault("its JPEG 2000 picture has over 64 tiles");
  return stream;
}

using Image = std::unique_ptr<opj_image_t, decltype(&opj_image_destroy)>;

// `mixes_components` is set if the codestream has a colour transform of its own, which the library undoes.
Image decode(std::string_view codestream, bool& mixes_components) {
  const std::unique_ptr<opj_stream_t, decltype(&opj_stream_destroy)> stream(
      opj_stream_create(codestream.size(), OPJ_TRUE), opj_stream_destroy);
  const std::unique_ptr<opj_codec_t, decltype(&opj_destroy_codec)> codec(opj_create_decompress(OPJ_CODEC_J2K),
                                                                         opj_destroy_codec);
  if (!stream || !codec) throw std::bad_alloc();
  opj_stream_set_user_data(stream.get(), &codestream, nullptr);
  opj_stream_set_user_data_length(stream.get(), codestream.size());
  opj_stream_set_read_function(stream.get(), [](void* buffer, OPJ_SIZE_T size, void* source) {
    auto& rest = *static_cast<std::string_view*>(source);
    const size_t count = rest.copy(static_cast<char*>(buffer), size);
    rest.remove_prefix(count);
    return count == 0 ? static_cast<OPJ_SIZE_T>(-1) : count;
  });
  std::array<char, 128> cause{};
  const auto keep_first = [](const char* text, void* kept) {
    auto& first = *static_cast<std::array<char, 128>*>(kept);
    if (first[0] == 0) trim(text).copy(first.data(), first.size() - 1);
  };
  opj_set_error_handler(codec.get(), keep_first, &cause);
  opj_dparameters_t parameters;
  opj_set_default_decoder_parameters(&parameters);
  opj_image_t* header = nullptr;
  const bool has_header =
      opj_setup_decoder(codec.get(), &parameters) != 0 && opj_read_header(stream.get(), codec.get(), &header) != 0;
  Image image(header, opj_image_destroy);
  if (opj_codestream_info_v2_t* info = has_header ? opj_get_cstr_info(codec.get()) : nullptr) {
    mixes_components = info->m_default_tile_info.mct != 0;
    opj_destroy_cstr_info(&info);
  }
  if (!has_header || opj_decode(codec.get(), stream.get(), image.get()) == 0) {
    throw ChunkFault(cause[0] == 0 ? "its JPEG 2000 picture is malformed" : cause.data());
  }
  return image;
}

// A subsampled component is repeated.
template <typename T>
void interleave(const opj_image_t& image, int64_t rows, std::byte* out) {
  const uint32_t samples = image.numcomps;
  for (uint32_t sample = 0; sample < samples; ++sample) {
    const opj_image_comp_t& component = image.comps[sample];
    if (component.data == nullptr || component.prec > 8 * sizeof(T)) throw ChunkFault("its samples have another type");
    std::byte* to = out + sample * sizeof(T);
    for (int64_t y = 0; y < rows; ++y) {
      const OPJ_INT32* row = component.data + y / component.dy * component.w;
      for (uint32_t x = 0; x < image.x1; ++x, to += samples * sizeof(T)) {
        const auto value = static_cast<T>(row[component.dx == 1 ? x : x / component.dx]);
        std::memcpy(to, &value, sizeof(T));
      }
    }
  }
}

// What each value of chroma adds to a colour under JFIF's formulas, in 65,536ths.
std::array<int, 256> chroma_terms(double weight) {
  std::array<int, 256> terms{};
  for (int chroma = -128; int& term : terms) term = static_cast<int>(std::lround(65536 * weight * chroma++));
  return terms;
}

void ycbcr_to_rgb(std::span<std::byte> pixels) {
  static const std::array kTerms{chroma_terms(1.402), chroma_terms(-0.34414), chroma_terms(-0.71414),
                                 chroma_terms(1.772)};
  for (size_t at = 0; at < pixels.size(); at += 3) {
    const int luma = std::to_integer<int>(pixels[at]);
    const auto blue = std::to_integer<size_t>(pixels[at + 1]);
    const auto red = std::to_integer<size_t>(pixels[at + 2]);
    const auto colour = [&](int term) {
      return static_cast<std::byte>(std::clamp(luma + ((term + 32768) >> 16), 0, 255));
    };
    pixels[at] = colour(kTerms[0][red]);
    pixels[at + 1] = colour(kTerms[1][blue] + kTerms[2][red]);
    pixels[at + 2] = colour(kTerms[3][blue]);
  }
}

}  // namespace

void decode_jpeg2000(const Page& page, std::span<const std::byte> stored, std::span<std::byte> out) {
  keep_aligned_buffers_reusable(out.size());
  const int64_t rows = std::ssize(out) / (int64_t{page.block[kColumn]} * page.block[kSample] * page.type.bits / 8);
  bool mixes_components = false;
  const Image image = decode(checked_codestream(page, stored, rows), mixes_components);
  if (page.type.bits == 16) return interleave<uint16_t>(*image, rows, out.data());
  interleave<uint8_t>(*image, rows, out.data());
  if (image->numcomps != 3) return;
  if ((page.ycbcr && !mixes_components) || image->comps[1].dx > 1 || image->comps[1].dy > 1) ycbcr_to_rgb(out);
}

}  // namespace patchfeed::tif
