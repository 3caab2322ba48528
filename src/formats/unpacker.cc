#include "formats/unpacker.h"

#include <bzlib.h>

#include <array>
#include <cstring>

#include "base/box.h"
#include "base/error.h"
#include "base/number.h"
#include "base/text.h"
#include "formats/gzip.h"

namespace patchfeed {
namespace {

constexpr int64_t kInputBytes = 64 * kKiB;

class Copier final : public Unpacker {
 public:
  explicit Copier(Extent extent) : rest_(std::move(extent)) {}

  int64_t read(std::span<std::byte> out) override {
    const int64_t count = std::min(rest_.size, std::ssize(out));
    rest_.file->read(rest_.offset, out.first(count));
    rest_.offset += count;
    rest_.size -= count;
    rest_.file->will_need(rest_.offset, std::min(rest_.size, 2 * count));
    return count;
  }

 private:
  Extent rest_;
};

class Inflater final : public Unpacker {
 public:
  Inflater(const Extent& packed, GzipReader::Wrapper wrapper) : reader_(packed, wrapper) {}
  int64_t read(std::span<std::byte> out) override { return reader_.read(out); }

 private:
  GzipReader reader_;
};

// An unpacker that takes its input a buffer at a time.
class BufferedUnpacker : public Unpacker {
 public:
  explicit BufferedUnpacker(const Extent& packed) : name_(packed.file->name()), source_(packed) {}

 protected:
  // Empty at the end.
  std::span<char> input() {
    if (input_.empty()) input_ = std::span(buffer_).first(source_.read(std::as_writable_bytes(std::span(buffer_))));
    return input_;
  }
  void consume(size_t count) { input_ = input_.subspan(count); }
  [[noreturn]] void fail_damaged(std::string_view cause) const {
    fail(ErrorCode::kData, "{}: {}; copy or write the file again", name_, cause);
  }

 private:
  std::string name_;
  Copier source_;
  std::array<char, kInputBytes> buffer_{};
  std::span<char> input_;
};

class Bunzipper final : public BufferedUnpacker {
 public:
  using BufferedUnpacker::BufferedUnpacker;
  ~Bunzipper() override {
    if (in_stream_) BZ2_bzDecompressEnd(&stream_);
  }

  int64_t read(std::span<std::byte> out) override {
    stream_.next_out = reinterpret_cast<char*>(out.data());
    stream_.avail_out = static_cast<unsigned>(out.size());
    while (stream_.avail_out > 0) {
      const std::span<char> in = input();
      if (!in_stream_) {
        // Parallel compressors write several streams in a row.
        if (in.empty() || in[0] != 'B') break;
        if (BZ2_bzDecompressInit(&stream_, 0, 0) != BZ_OK) throw std::bad_alloc();
        in_stream_ = true;
      }
      stream_.next_in = in.data();
      stream_.avail_in = static_cast<unsigned>(in.size());
      const unsigned room = stream_.avail_out;
      const int status = BZ2_bzDecompress(&stream_);
      consume(in.size() - stream_.avail_in);
      if (status == BZ_STREAM_END) {
        BZ2_bzDecompressEnd(&stream_);
        in_stream_ = false;
      } else if (status != BZ_OK) {
        fail_damaged("the bzip2 stream is damaged");
      } else if (in.empty() && room == stream_.avail_out) {
        fail_damaged("truncated: the bzip2 stream ends early");
      }
    }
    return std::ssize(out) - stream_.avail_out;
  }

 private:
  bz_stream stream_{};
  bool in_stream_ = false;
};

class TextParser final : public BufferedUnpacker {
 public:
  TextParser(const Extent& packed, bool hex, DType dtype) : BufferedUnpacker(packed), hex_(hex), dtype_(dtype) {}

  int64_t read(std::span<std::byte> out) override {
    const int64_t size = hex_ ? 1 : size_of(dtype_);
    int64_t done = 0;
    for (; done + size <= std::ssize(out) && next_word(); done += size) {
      const uint64_t bits = bits_of_word();
      std::memcpy(&out[done], &bits, size);
    }
    return done;
  }

 private:
  bool next_word() {
    constexpr size_t kMaxWord = 400;
    word_.clear();
    while (!input().empty() && word_.size() < (hex_ ? 2 : kMaxWord)) {
      const char letter = input()[0];
      consume(1);
      if (std::isspace(letter & 0xff) == 0 && letter != ',') {
        word_ += letter;
      } else if (!word_.empty() && !hex_) {
        break;
      }
    }
    return !word_.empty();
  }

  template <typename T>
  [[nodiscard]] T parse(int base = 10) const {
    const std::optional<T> value = parse_number<T>(word_, base);
    if (!value) fail_word();
    return *value;
  }

  [[nodiscard]] uint64_t bits_of_word() const {
    if (hex_) return parse<uint8_t>(16);
    if (dtype_ == DType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(parse<double>()));
    if (dtype_ == DType::kFloat64) return std::bit_cast<uint64_t>(parse<double>());
    const auto unused_bits = static_cast<unsigned>(64 - 8 * size_of(dtype_));
    if (kind_of(dtype_) == 'u') {
      const auto value = parse<uint64_t>();
      if (value > UINT64_MAX >> unused_bits) fail_word();
      return value;
    }
    const auto value = parse<int64_t>();
    if (value > INT64_MAX >> unused_bits || value < INT64_MIN >> unused_bits) fail_word();
    return value;
  }

  [[noreturn]] void fail_word() const {
    fail_damaged(fmt::format("'{}' is not a value of {}", word_.substr(0, 32), hex_ ? "hex" : name_of(dtype_)));
  }

  bool hex_;
  DType dtype_;
  std::string word_;
};

}  // namespace

std::string_view name_of(Packing packing) {
  constexpr std::array<std::string_view, 7> kNames{"", "gzip", "zlib", "deflate", "bzip2", "hex", "text"};
  return kNames.at(static_cast<size_t>(packing));
}

int64_t max_unpacked_size(Packing packing, int64_t packed_size) {
  constexpr std::array<int64_t, 7> kRatios{1, 1032, 1032, 1032, 2'000'000, 1, 8};
  const int64_t size = checked_product({packed_size}, kRatios.at(static_cast<size_t>(packing)));
  return size < 0 ? kMaxCount : size;
}

std::unique_ptr<Unpacker> make_unpacker(Packing packing, const Extent& packed, DType dtype) {
  switch (packing) {
    case Packing::kNone:
      return std::make_unique<Copier>(packed);
    case Packing::kGzip:
      return std::make_unique<Inflater>(packed, GzipReader::Wrapper::kGzip);
    case Packing::kZlib:
      return std::make_unique<Inflater>(packed, GzipReader::Wrapper::kZlib);
    case Packing::kDeflate:
      return std::make_unique<Inflater>(packed, GzipReader::Wrapper::kNone);
    case Packing::kBzip2:
      return std::make_unique<Bunzipper>(packed);
    default:
      return std::make_unique<TextParser>(packed, packing == Packing::kHex, dtype);
  }
}

}  // namespace patchfeed
