#include "formats/gzip.h"

#include <isa-l/igzip_lib.h>

#include <array>

#include "base/error.h"

namespace patchfeed {

struct GzipReader::State {
  Extent rest;
  Wrapper wrapper = Wrapper::kGzip;
  bool started = false;
  inflate_state inflater;
  std::array<uint8_t, size_t{128} << 10> input;

  // False at the end of the packed bytes.
  bool refill() {
    if (inflater.avail_in > 0) return true;
    // The first read is small, since most readers want only a header.
    const int64_t count = std::min(rest.size, started ? std::ssize(input) : 4096);
    rest.file->read(rest.offset, std::as_writable_bytes(std::span(input).first(count)));
    rest.offset += count;
    rest.size -= count;
    if (std::exchange(started, true)) rest.file->will_need(rest.offset, std::min(rest.size, 4 * std::ssize(input)));
    inflater.next_in = input.data();
    inflater.avail_in = static_cast<uint32_t>(count);
    return count > 0;
  }
};

GzipReader::GzipReader(Extent packed, Wrapper wrapper) : state_(std::make_unique<State>()) {
  state_->rest = std::move(packed);
  isal_inflate_init(&state_->inflater);
  state_->wrapper = wrapper;
  if (wrapper == Wrapper::kGzip) state_->inflater.crc_flag = ISAL_GZIP;
  if (wrapper == Wrapper::kZlib) state_->inflater.crc_flag = ISAL_ZLIB;
}

GzipReader::~GzipReader() = default;

int64_t GzipReader::read(std::span<std::byte> out) {
  inflate_state& inflater = state_->inflater;
  const std::string& name = state_->rest.file->name();
  int64_t done = 0;
  while (done < std::ssize(out)) {
    const bool has_input = state_->refill();
    if (inflater.block_state == ISAL_BLOCK_FINISH) {
      // Like gzip, ignore padding after the last member.
      if (state_->wrapper != Wrapper::kGzip || !has_input || inflater.next_in[0] != 0x1f) break;
      isal_inflate_reset(&inflater);
      inflater.crc_flag = ISAL_GZIP;
    }
    const auto room = static_cast<uint32_t>(std::min<int64_t>(std::ssize(out) - done, 1 << 30));
    inflater.next_out = reinterpret_cast<uint8_t*>(out.data() + done);
    inflater.avail_out = room;
    const int status = isal_inflate(&inflater);
    if (status != ISAL_DECOMP_OK) {
      fail(ErrorCode::kData, "{}: the gzip stream is damaged ({}); copy or write the file again", name,
           status == ISAL_INCORRECT_CHECKSUM ? "wrong checksum" : "invalid data");
    }
    done += room - inflater.avail_out;
    if (!has_input && inflater.avail_out == room && inflater.block_state != ISAL_BLOCK_FINISH) {
      fail(ErrorCode::kData, "{}: truncated: the gzip stream ends early; copy or write the file again", name);
    }
  }
  return done;
}

}  // namespace patchfeed
