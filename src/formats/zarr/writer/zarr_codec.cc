#include "formats/zarr/writer/zarr_codec.h"

#include <blosc.h>
#include <libdeflate.h>
#include <zstd.h>

#include "base/error.h"
#include "formats/codecs.h"

namespace patchfeed {

ZarrCodec::ZarrCodec(const WriterSpec& spec)
    : name_(spec.name),
      codec_(spec.codec.empty() ? "zstd" : spec.codec),
      level_(spec.level),
      element_size_(size_of(spec.dtype)) {}

nlohmann::json ZarrCodec::metadata() const {
  nlohmann::json configuration{{"level", level_}};
  if (codec_ == "zstd") configuration["checksum"] = false;
  if (codec_ == "blosc") {
    configuration = {
        {"cname", "lz4"}, {"clevel", level_}, {"shuffle", "shuffle"}, {"typesize", element_size_}, {"blocksize", 0}};
  }
  nlohmann::json codecs = nlohmann::json::array();
  codecs.push_back({{"name", "bytes"}, {"configuration", {{"endian", "little"}}}});
  if (codec_ != "none") codecs.push_back({{"name", codec_}, {"configuration", configuration}});
  return codecs;
}

nlohmann::json ZarrCodec::v2_metadata() const {
  if (codec_ == "none") return nullptr;
  if (codec_ != "blosc") return {{"id", codec_}, {"level", level_}};
  return {{"id", "blosc"}, {"cname", "lz4"}, {"clevel", level_}, {"shuffle", 1}, {"blocksize", 0}};
}

std::span<const std::byte> ZarrCodec::encode(std::span<const std::byte> chunk) {
  if (codec_ == "none") return chunk;
  // The loosest of the three bounds, and room for a header.
  packed_.resize(ZSTD_compressBound(chunk.size()) + 64);
  size_t size = 0;
  if (codec_ == "zstd") {
    size = ZSTD_compress(packed_.data(), packed_.size(), chunk.data(), chunk.size(), level_);
    if (ZSTD_isError(size) != 0) size = 0;
  } else if (codec_ == "blosc") {
    size = std::max(0, blosc_compress_ctx(level_, BLOSC_SHUFFLE, element_size_, chunk.size(), chunk.data(),
                                          packed_.data(), packed_.size(), "lz4", 0, 1));
  } else if (const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> gzip(
                 libdeflate_alloc_compressor(level_), libdeflate_free_compressor);
             gzip) {
    size = libdeflate_gzip_compress(gzip.get(), chunk.data(), chunk.size(), packed_.data(), packed_.size());
  }
  if (size == 0) fail(ErrorCode::kResources, "{}: {} could not pack a chunk; choose smaller chunks", name_, codec_);
  return std::span(packed_).first(size);
}

void ZarrCodec::decode(std::span<const std::byte> stored, std::span<std::byte> chunk) const try {
  const CodecKind kind = codec_ == "zstd" ? CodecKind::kZstd : codec_ == "blosc" ? CodecKind::kBlosc : CodecKind::kGzip;
  const size_t size = codec_ == "none" ? stored.size() : decompress(kind, stored, chunk);
  if (size != chunk.size()) throw ChunkFault("it has another size");
  if (codec_ == "none") std::ranges::copy(stored, chunk.begin());
} catch (const ChunkFault& fault) {
  fail(ErrorCode::kData, "{}: a chunk does not read back as it was written: {}; write it again", name_, fault.what());
}

}  // namespace patchfeed
