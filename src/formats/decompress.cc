#include <blosc.h>
#include <bzlib.h>
#include <fmt/core.h>
#include <libdeflate.h>
#include <lz4.h>
#include <lzf.h>
#include <lzma.h>
#include <zstd.h>

#include <cstring>
#include <memory>

#include "formats/aligned_heap.h"
#include "formats/codecs.h"

namespace patchfeed {
namespace {

using Input = std::span<const std::byte>;
using Output = std::span<std::byte>;

[[noreturn]] void fail_damaged(std::string_view codec, std::string_view detail = "invalid or too long") {
  throw ChunkFault(fmt::format("its {} data is damaged ({})", codec, detail));
}

size_t inflate(CodecKind kind, Input in, Output out) {
  thread_local const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> context(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!context) throw std::bad_alloc();
  const bool gzip = kind == CodecKind::kGzip;
  const auto wrapped = gzip ? libdeflate_gzip_decompress_ex : libdeflate_zlib_decompress_ex;
  const auto run = kind == CodecKind::kDeflate ? libdeflate_deflate_decompress_ex : wrapped;
  size_t done = 0;
  do {  // gzip may have several members
    size_t taken = 0;
    size_t made = 0;
    if (run(context.get(), in.data(), in.size(), out.data() + done, out.size() - done, &taken, &made) !=
        LIBDEFLATE_SUCCESS) {
      fail_damaged("gzip", "invalid, cut short or with a wrong checksum");
    }
    in = in.subspan(taken);
    done += made;
  } while (gzip && !in.empty() && in[0] == std::byte{0x1f});
  return done;
}

size_t unzstd(Input in, Output out) {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  const size_t made = ZSTD_decompressDCtx(context.get(), out.data(), out.size(), in.data(), in.size());
  if (ZSTD_isError(made) != 0) fail_damaged("zstd", ZSTD_getErrorName(made));
  return made;
}

size_t unblosc(Input in, Output out) {
  size_t size = 0;
  size_t packed = 0;
  size_t block = 0;
  if (in.size() >= BLOSC_MIN_HEADER_LENGTH) blosc_cbuffer_sizes(in.data(), &size, &packed, &block);
  // Blosc trusts its header.
  if (packed == 0 || packed > in.size() || blosc_cbuffer_validate(in.data(), packed, &size) != 0 || size > out.size()) {
    fail_damaged("blosc", "its header does not match its size");
  }
  keep_aligned_buffers_reusable(size);
  const int made = blosc_decompress_ctx(in.data(), out.data(), size, 1);
  if (made < 0) fail_damaged("blosc");
  return made;
}

size_t unlzf(Input in, Output out) {
  const size_t made = in.empty() ? 0 : lzf_decompress(in.data(), in.size(), out.data(), out.size());
  if (made == 0) fail_damaged("LZF");
  return made;
}

size_t unlz4(Input in, Output out) {
  int32_t size = 0;
  if (in.size() < sizeof size) fail_damaged("LZ4");
  std::memcpy(&size, in.data(), sizeof size);
  in = in.subspan(sizeof size);
  const int made = LZ4_decompress_safe(reinterpret_cast<const char*>(in.data()), reinterpret_cast<char*>(out.data()),
                                       static_cast<int>(in.size()), static_cast<int>(out.size()));
  if (made < 0 || made != size) fail_damaged("LZ4");
  return made;
}

size_t unbzip2(Input in, Output out) {
  auto made = static_cast<unsigned>(out.size());
  if (BZ2_bzBuffToBuffDecompress(reinterpret_cast<char*>(out.data()), &made,
                                 const_cast<char*>(reinterpret_cast<const char*>(in.data())), in.size(), 0,
                                 0) != BZ_OK) {
    fail_damaged("bzip2");
  }
  return made;
}

size_t unxz(Input in, Output out) {
  // Enough for the largest preset's dictionary, of which only as much as the chunk is ever touched.
  constexpr uint64_t kMemoryLimit = uint64_t{80} << 20;
  lzma_stream stream = LZMA_STREAM_INIT;
  if (lzma_auto_decoder(&stream, kMemoryLimit, 0) != LZMA_OK) throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const uint8_t*>(in.data());
  stream.avail_in = in.size();
  stream.next_out = reinterpret_cast<uint8_t*>(out.data());
  stream.avail_out = out.size();
  const lzma_ret status = lzma_code(&stream, LZMA_FINISH);
  const size_t made = stream.total_out;
  lzma_end(&stream);
  if (status != LZMA_STREAM_END) fail_damaged("LZMA");
  return made;
}

}  // namespace

size_t decompress(CodecKind kind, Input in, Output out) {
  switch (kind) {
    case CodecKind::kZlib:
    case CodecKind::kGzip:
    case CodecKind::kDeflate:
      return inflate(kind, in, out);
    case CodecKind::kZstd:
      return unzstd(in, out);
    case CodecKind::kBlosc:
      return unblosc(in, out);
    case CodecKind::kLzf:
      return unlzf(in, out);
    case CodecKind::kLz4:
      return unlz4(in, out);
    case CodecKind::kBzip2:
      return unbzip2(in, out);
    case CodecKind::kXz:
      return unxz(in, out);
    default:
      throw std::logic_error("not a compressor");
  }
}

}  // namespace patchfeed
