#include <zlib.h>

#include <bit>
#include <random>

#include "formats/codecs.h"
#include "formats/element.h"
#include "formats/formats.h"
#include "formats/unpacker.h"
#include "support/arrays.h"
#include "support/scratch.h"

namespace patchfeed::test {
namespace {

constexpr int kGzipBits = 31;
constexpr int kZlibBits = 15;
constexpr int kBareBits = -15;

std::string deflated(std::string text, int window_bits) {
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, text.size()) + 32, '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string noise(size_t size) {
  std::mt19937 random(size);
  std::string text(size, '\0');
  for (char& letter : text) letter = static_cast<char>(random() % 100);
  return text;
}

class Streams : public testing::Test {
 protected:
  Extent extent_of(const std::string& content) {
    const auto file = storage.files.open(scratch.write(std::to_string(files++) + ".bin", "prefix" + content));
    return {file, 6, std::ssize(content)};
  }

  std::string unpack(Packing packing, const std::string& packed, size_t step = 4096) {
    const auto unpacker = make_unpacker(packing, extent_of(packed));
    std::string text;
    std::string piece(step, '\0');
    while (const int64_t count = unpacker->read(std::as_writable_bytes(std::span(piece)))) text.append(piece, 0, count);
    return text;
  }

  std::string decode(const std::vector<Codec>& codecs, const std::string& stored, size_t size) {
    std::string out(size, '\0');
    decode_chunk(storage.blocks, codecs, 0, extent_of(stored), std::as_writable_bytes(std::span(out)));
    return out;
  }

  Scratch scratch;
  Storage storage{{.roots = {scratch.folder()}}};
  int files = 0;
};

TEST_F(Streams, EveryWrapperUnpacksInStepsOfAnySize) {
  for (const size_t size : {0, 1, 5000, 400'000}) {
    const std::string text = noise(size);
    for (const size_t step : {61, 1 << 20}) {
      EXPECT_EQ(unpack(Packing::kGzip, deflated(text, kGzipBits), step), text);
      EXPECT_EQ(unpack(Packing::kZlib, deflated(text, kZlibBits), step), text);
      EXPECT_EQ(unpack(Packing::kDeflate, deflated(text, kBareBits), step), text);
    }
  }
}

TEST_F(Streams, GzipMembersJoinAndPaddingIsIgnored) {
  // The first member ends on either side of the first read's end.
  for (size_t size = 4780; size < 4900; ++size) {
    const std::string packed = deflated(noise(size), kGzipBits) + deflated("", kGzipBits) + deflated("end", kGzipBits);
    ASSERT_EQ(unpack(Packing::kGzip, packed + std::string(9, '\0')), noise(size) + "end") << size;
  }
}

TEST_F(Streams, EveryTruncationAndAWrongChecksumAreErrors) {
  for (const Packing packing : {Packing::kGzip, Packing::kZlib}) {
    std::string packed = deflated(noise(100), packing == Packing::kGzip ? kGzipBits : kZlibBits);
    for (size_t size = 0; size < packed.size(); ++size) {
      EXPECT_TRUE(fails(ErrorCode::kData, {".bin", "truncated"}, [&] { unpack(packing, packed.substr(0, size)); }))
          << size;
    }
    packed.back() ^= 1;
    EXPECT_TRUE(fails(ErrorCode::kData, {"wrong checksum"}, [&] { unpack(packing, packed); }));
  }
}

TEST_F(Streams, ShuffleIsUndoneForEveryElementSizeAndTail) {
  for (const int32_t element : {1, 2, 3, 4, 8}) {
    for (const size_t size : {1, 64, 1003}) {
      const std::string text = noise(size);
      std::string shuffled;
      for (int32_t byte = 0; byte < element; ++byte) {
        for (size_t i = 0; i < size / element; ++i) shuffled += text[i * element + byte];
      }
      shuffled += text.substr(shuffled.size());
      EXPECT_EQ(decode({{CodecKind::kShuffle, element}, {CodecKind::kZlib}}, deflated(shuffled, kZlibBits), size),
                text);
    }
  }
}

TEST_F(Streams, AChunkOfTheWrongSizeIsAFault) {
  for (const size_t size : {99, 101})
    EXPECT_THROW(decode({{CodecKind::kZlib}}, deflated(noise(100), kZlibBits), size), ChunkFault);
  EXPECT_THROW(decode({{CodecKind::kZlib}}, noise(100'000), 100), ChunkFault);
}

TEST_F(Streams, NoCodecAcceptsNoise) {
  for (int kind = 0; kind <= static_cast<int>(CodecKind::kAdler32); ++kind) {
    for (const size_t size : {0, 3, 15, 300}) {
      EXPECT_THROW(decode({{static_cast<CodecKind>(kind), 2}}, noise(size), 1000), ChunkFault) << kind << " " << size;
    }
  }
}

TEST_F(Streams, FillValuesRoundAsTheOracleDoes) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32}) {
    for (const double value : {0.0, -0.1, 1.0, 2047.9, 2049.0, 2051.0, 65504.0, 6e-8, 2e-8, -3.1e-5}) {
      const std::string wanted = encode(value, dtype);
      const auto element = std::bit_cast<std::array<char, 8>>(element_of(value, {dtype}).value());
      EXPECT_EQ(std::string(element.data(), wanted.size()), wanted) << value;
    }
  }
  EXPECT_FALSE(element_of(256, {DType::kUInt8}));
  EXPECT_FALSE(element_of(0.5, {DType::kInt32}));
}

TEST_F(Streams, ARawFileMustHaveExactlyItsSize) {
  const ArrayName name{scratch.write("a.raw", noise(28)), ""};
  EXPECT_EQ(open_raw_volume(storage, name, {{3, 4}, {DType::kInt16}, 4})->info().shape, Coords({3, 4}));
  for (const int64_t offset : {0, 6}) {
    EXPECT_TRUE(fails(ErrorCode::kData, {"a.raw", "has 28 bytes"}, [&] {
      open_raw_volume(storage, name, {{3, 4}, {DType::kInt16}, offset});
    }));
  }
}

}  // namespace
}  // namespace patchfeed::test
