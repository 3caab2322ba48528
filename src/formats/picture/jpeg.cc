#include <algorithm>

#include "base/text.h"
#include "formats/jpeg_state.h"
#include "formats/picture/decoder.h"

// It needs jpeglib.h before it.
#include <jerror.h>

namespace patchfeed::picture {
namespace {

// Each scan of a progressive picture is a pass over all of it. Real files have about ten.
constexpr int kMaxScans = 100;

class JpegDecoder final : public Decoder {
 public:
  explicit JpegDecoder(std::shared_ptr<const File> file) : input_(std::move(file)) {
    state_.client_data = this;
    progress_.progress_monitor = [](j_common_ptr state) {
      if (of(state).state_.input_scan_number > kMaxScans) ERREXIT1(state, JERR_BAD_SCAN_SCRIPT, kMaxScans);
    };
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  Header read_header() override {
    bool has_scans = false;
    call([&] {
      jpeg_create_decompress(&state_);
      state_.src = &source_;
      state_.progress = &progress_;
      jpeg_read_header(&state_, TRUE);
      has_scans = jpeg_has_multiple_scans(&state_) != 0;
    });
    Header header{"JPEG", state_.image_height, state_.image_width, state_.num_components};
    // With several scans, it holds all coefficients in 16 bits.
    header.decoder_bytes = 256 * kKiB + (header.row_bytes() + 128) * (96 + (has_scans ? 2 * header.rows : 0));
    return header;
  }

  void read_rows(RowSink sink) override {
    input_.pass_header();
    call([&] { jpeg_start_decompress(&state_); });
    std::vector<std::byte> row(size_t{state_.output_width} * state_.output_components);
    for (int64_t y = 0; y < state_.output_height; ++y) {
      call([&] {
        auto* line = reinterpret_cast<JSAMPROW>(row.data());
        jpeg_read_scanlines(&state_, &line, 1);
      });
      // Inks are stored inverted.
      if (state_.out_color_space == JCS_CMYK) std::ranges::transform(row, row.begin(), [](std::byte b) { return ~b; });
      sink(y, row);
    }
  }

 private:
  template <typename State>
  static JpegDecoder& of(State* state) {
    return *static_cast<JpegDecoder*>(state->client_data);
  }

  void call(FunctionRef<void()> work) {
    if (const char* cause = state_.attempt(work)) input_.fail(cause);
  }

  // Cameras and editors cause these few warnings in sound files.
  static bool is_harmless(const JpegState& state) {
    const int code = state.err->msg_code;
    const bool is_padding = code == JWRN_EXTRANEOUS_DATA && state.output_scanline == 0;
    return is_padding || code == JWRN_JFIF_MAJOR || code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
  }

  static boolean fill(j_decompress_ptr state) {
    const std::span<const std::byte> bytes = of(state).input_.next();
    if (bytes.empty()) ERREXIT(state, JERR_INPUT_EOF);
    state->src->next_input_byte = reinterpret_cast<const JOCTET*>(bytes.data());
    state->src->bytes_in_buffer = bytes.size();
    return TRUE;
  }

  static void skip(j_decompress_ptr state, long count) {
    if (count <= 0) return;
    const size_t at_hand = std::min<size_t>(count, state->src->bytes_in_buffer);
    state->src->next_input_byte += at_hand;
    state->src->bytes_in_buffer -= at_hand;
    of(state).input_.skip(count - static_cast<int64_t>(at_hand));
  }

  Input input_;
  JpegState state_{is_harmless};
  jpeg_progress_mgr progress_{};
  jpeg_source_mgr source_{.init_source = [](j_decompress_ptr) {},
                          .fill_input_buffer = fill,
                          .skip_input_data = skip,
                          .resync_to_restart = jpeg_resync_to_restart,
                          .term_source = [](j_decompress_ptr) {}};
};

}  // namespace

std::unique_ptr<Decoder> make_jpeg_decoder(std::shared_ptr<const File> file) {
  return std::make_unique<JpegDecoder>(std::move(file));
}

}  // namespace patchfeed::picture
