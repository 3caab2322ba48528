#include "formats/segy/traces.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <map>

#include "base/error.h"
#include "formats/header_fields.h"

namespace patchfeed::segy {
namespace {

constexpr int64_t kTextBytes = 3200;
constexpr int64_t kFileHeaderBytes = 3600;
constexpr int64_t kMaxSamples = int64_t{1} << 20;
// In the file's header.
constexpr size_t kInterval = 3216;
constexpr size_t kSamples = 3220;
constexpr size_t kFormat = 3224;
constexpr size_t kManySamples = 3268;
constexpr size_t kRevision = 3500;
constexpr size_t kMoreTexts = 3504;
constexpr size_t kMoreTraceHeaders = 3506;
// In a trace's.
constexpr size_t kTraceKind = 28;
constexpr size_t kPositionScalar = 70;
constexpr size_t kDelay = 108;
constexpr size_t kTraceSamples = 114;
constexpr size_t kTraceInterval = 116;
constexpr size_t kMidpoint = 180;
constexpr size_t kTimeScalar = 214;

// Only one byte order makes a valid code of the samples' format.
std::optional<bool> swapping_of(std::string_view header) {
  for (const bool swapped : {true, false}) {
    const int code = HeaderFields(header, swapped).get<int16_t>(kFormat);
    if (code >= 1 && code <= 16) return swapped;
  }
  return std::nullopt;
}

std::optional<DType> dtype_of(int code) {
  static const std::map<int, DType> types{{1, DType::kFloat32}, {2, DType::kInt32},   {3, DType::kInt16},
                                          {5, DType::kFloat32}, {6, DType::kFloat64}, {8, DType::kInt8},
                                          {9, DType::kInt64},   {10, DType::kUInt32}, {12, DType::kUInt64},
                                          {11, DType::kUInt16}, {16, DType::kUInt8}};
  const auto found = types.find(code);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

// A negative scalar divides.
double scaled(double value, int scalar) { return scalar < 0 ? value / -scalar : value * std::max(scalar, 1); }

// A sign, an exponent of 16 with a bias of 64, and a fraction of 24 bits. The product is exact in a double.
float from_ibm(uint32_t bits) {
  const uint64_t exponent = 4 * (bits >> 24U & 0x7fU) + 1023 - 256 - 24;
  const double value = std::bit_cast<double>(uint64_t{bits >> 31U} << 63U | exponent << 52U) * (bits & 0xffffffU);
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::abs(value) > kLargest ? std::copysign(INFINITY, value) : value);
}

}  // namespace

// It has no signature. Its text starts with C or a blank, in ASCII or EBCDIC; or else its size must add up.
bool is_segy(const Probe& probe) {
  const std::string header = probe.read_head(kFileHeaderBytes);
  const std::optional<bool> swapped = std::ssize(header) < kFileHeaderBytes ? std::nullopt : swapping_of(header);
  if (!swapped) return false;
  if (std::string_view("C\xc3 \x40").find(header[0]) != std::string_view::npos) return true;
  const HeaderFields fields(header, *swapped);
  const std::optional<DType> dtype = dtype_of(fields.get<int16_t>(kFormat));
  const int64_t samples = fields.get<uint16_t>(kSamples);
  return dtype && samples > 0 &&
         (probe.file->size() - kFileHeaderBytes) % (Traces::kHeaderBytes + samples * size_of(*dtype)) == 0;
}

Traces read_traces(const Probe& probe) {
  probe.require_unpacked("SEG-Y");
  const std::string& name = probe.name.file;
  const std::string header = probe.read_head(kFileHeaderBytes);
  Traces traces{.file = probe.file, .swapped = *swapping_of(header)};
  const HeaderFields fields(header, traces.swapped);
  const int code = fields.get<int16_t>(kFormat);
  const bool is_revision_2 = fields.get<uint8_t>(kRevision) == 2;
  const int64_t texts = fields.get<int16_t>(kMoreTexts);
  const auto refuse = [&](const std::string& what) {
    fail(ErrorCode::kData, "{}: SEG-Y with {} is not read; write it again as revision 1, with IEEE floats", name, what);
  };
  if (!dtype_of(code)) refuse(fmt::format("samples of format {}", code));
  if (texts < 0) refuse("an unstated number of text headers");
  if (is_revision_2 && fields.get<int32_t>(kMoreTraceHeaders) != 0) refuse("further trace headers");
  traces.dtype = *dtype_of(code);
  traces.is_ibm = code == 1;
  traces.start = kFileHeaderBytes + texts * kTextBytes;

  const std::string first = probe.file->read_text(traces.start, Traces::kHeaderBytes);
  if (std::ssize(first) < Traces::kHeaderBytes) fail(ErrorCode::kData, "{}: holds no trace; copy it again", name);
  const HeaderFields trace(first, traces.swapped);
  traces.samples = is_revision_2 ? fields.get<uint32_t>(kManySamples) : 0;
  if (traces.samples == 0) traces.samples = fields.get<uint16_t>(kSamples);
  if (traces.samples == 0) traces.samples = trace.get<uint16_t>(kTraceSamples);
  if (traces.samples == 0 || traces.samples > kMaxSamples) {
    fail(ErrorCode::kData, "{}: its traces have {} samples, where the limit is 1 to {}; write it again", name,
         traces.samples, kMaxSamples);
  }
  const int interval = fields.get<int16_t>(kInterval);
  traces.interval = std::max<int>(0, interval > 0 ? interval : trace.get<int16_t>(kTraceInterval)) / 1000.0;
  const int64_t bytes = probe.file->size() - traces.start;
  if (bytes % traces.trace_bytes() != 0) {
    fail(ErrorCode::kData,
         "{}: is cut off, or its traces differ in length: {} bytes are no whole number of traces with {} samples; copy "
         "or write it again",
         name, bytes, traces.samples);
  }
  traces.count = bytes / traces.trace_bytes();
  return traces;
}

TraceHeader Traces::parse(std::span<const std::byte> trace) const {
  constexpr int kDead = 2;
  constexpr int kDummy = 3;
  const HeaderFields fields({reinterpret_cast<const char*>(trace.data()), kHeaderBytes}, swapped);
  const int kind = fields.get<int16_t>(kTraceKind);
  TraceHeader header{.is_dead = kind == kDead || kind == kDummy,
                     .delay = scaled(fields.get<int16_t>(kDelay), fields.get<int16_t>(kTimeScalar))};
  for (size_t i = 0; i < 2; ++i) {
    header.numbers[i] = fields.get<int32_t>(number_offsets[i]);
    header.position[i] = scaled(fields.get<int32_t>(kMidpoint, i), fields.get<int16_t>(kPositionScalar));
  }
  return header;
}

TraceHeader Traces::header(int64_t trace) const {
  std::array<std::byte, kHeaderBytes> bytes{};
  file->read(start + trace * trace_bytes(), bytes);
  return parse(bytes);
}

void Traces::decode(std::span<const std::byte> trace, std::byte* out) const {
  std::memcpy(out, &trace[kHeaderBytes], samples * size_of(dtype));
  for (int64_t i = 0; is_ibm && i < samples; ++i, out += sizeof(float)) {
    uint32_t bits = 0;
    std::memcpy(&bits, out, sizeof(bits));
    const float value = from_ibm(swapped ? __builtin_bswap32(bits) : bits);
    std::memcpy(out, &value, sizeof(value));
  }
}

}  // namespace patchfeed::segy
