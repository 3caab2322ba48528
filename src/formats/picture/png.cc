#include <png.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <new>

#include "base/text.h"
#include "formats/picture/decoder.h"

namespace patchfeed::picture {
namespace {

class PngDecoder final : public Decoder {
 public:
  explicit PngDecoder(std::shared_ptr<const File> file)
      : input_(std::move(file)),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() override { png_destroy_read_struct(&png_, &info_, nullptr); }

  Header read_header() override {
    if (info_ == nullptr) throw std::bad_alloc();
    call([&] {
      png_set_read_fn(png_, this, read);
      // Texts and colour profiles can be large, and change no value.
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT, reinterpret_cast<png_const_bytep>("sCAL"), 1);
      png_read_info(png_, info_);
    });
    const int bits = png_get_bit_depth(png_, info_);
    header_ = {.format = "PNG",
               .rows = png_get_image_height(png_, info_),
               .columns = png_get_image_width(png_, info_),
               .channels = png_get_channels(png_, info_),
               .has_palette = png_get_color_type(png_, info_) == PNG_COLOR_TYPE_PALETTE};
    if (bits == 16) header_.encoding = {DType::kUInt16, std::endian::native == std::endian::little};
    if (bits == 1 && !header_.has_palette) header_.encoding = {DType::kBool};
    // Greys of 2 and 4 bits span the whole byte, as Pillow and ITK give them.
    if ((bits == 2 || bits == 4) && !header_.has_palette) grey_factor_ = 255 / ((1 << bits) - 1);
    header_.decoder_bytes = 256 * kKiB + header_.row_bytes() * (4 + (is_interlaced() ? header_.rows : 0));
    // This is where ITK keeps a spacing, in no unit. A resolution for print says nothing of what is shown.
    int unit = 0;
    double width = 0;
    double height = 0;
    if (png_get_sCAL(png_, info_, &unit, &width, &height) != 0 && std::isnormal(width * height)) {
      header_.spacing = {height, width};
    }
    return header_;
  }

  void read_rows(RowSink sink) override {
    input_.pass_header();
    int passes = 1;
    call([&] {
      png_set_packing(png_);
      passes = png_set_interlace_handling(png_);
      png_read_update_info(png_, info_);
    });
    // Each pass over an interlaced picture adds to all rows.
    std::vector<std::byte> rows(header_.row_bytes() * (is_interlaced() ? header_.rows : 1));
    for (int pass = 1; pass <= passes; ++pass) {
      for (int64_t y = 0; y < header_.rows; ++y) {
        const std::span row =
            std::span(rows).subspan(is_interlaced() ? y * header_.row_bytes() : 0, header_.row_bytes());
        call([&] { png_read_row(png_, reinterpret_cast<png_bytep>(row.data()), nullptr); });
        if (pass < passes) continue;
        for (size_t x = 0; grey_factor_ > 1 && x < row.size(); ++x) {
          row[x] = static_cast<std::byte>(std::to_integer<int>(row[x]) * grey_factor_);
        }
        sink(y, row);
      }
    }
  }

 private:
  // `work` must have no destructor to run, since the library jumps out of it.
  void call(FunctionRef<void()> work) {
    if (setjmp(png_jmpbuf(png_)) != 0) input_.fail(cause_.data());
    work();
  }

  [[noreturn]] static void give_up(png_structp png, png_const_charp cause) {
    auto& kept = static_cast<PngDecoder*>(png_get_error_ptr(png))->cause_;
    std::string_view(cause).copy(kept.data(), kept.size() - 1);
    png_longjmp(png, 1);
  }

  static void read(png_structp png, png_bytep out, size_t size) {
    Input& input = static_cast<PngDecoder*>(png_get_io_ptr(png))->input_;
    for (size_t done = 0; done < size;) {
      const std::span<const std::byte> bytes = input.next(static_cast<int64_t>(size - done));
      if (bytes.empty()) png_error(png, "it is cut off");
      std::ranges::copy(bytes, reinterpret_cast<std::byte*>(out + done));
      done += bytes.size();
    }
  }

  [[nodiscard]] bool is_interlaced() const { return png_get_interlace_type(png_, info_) != PNG_INTERLACE_NONE; }

  Input input_;
  std::array<char, 128> cause_{};
  png_structp png_;
  png_infop info_;
  Header header_;
  int grey_factor_ = 1;
};

}  // namespace

std::unique_ptr<Decoder> make_png_decoder(std::shared_ptr<const File> file) {
  return std::make_unique<PngDecoder>(std::move(file));
}

}  // namespace patchfeed::picture
