#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/dtype.h"
#include "formats/format.h"

namespace patchfeed::segy {

// The fields of a trace's header that are used.
struct TraceHeader {
  std::array<int64_t, 2> numbers{};  // of its inline and its crossline
  std::array<double, 2> position{};  // x and y of its midpoint
  bool is_dead = false;
  double delay = 0;  // of its first sample, in milliseconds
};

// A SEG-Y file as a list of traces of one length. Thread-safe.
struct Traces {
  static constexpr int64_t kHeaderBytes = 240;

  std::shared_ptr<const File> file;
  int64_t start = 0;
  int64_t count = 0;
  int64_t samples = 0;
  double interval = 0;  // between samples, in milliseconds; 0 if unknown
  DType dtype = DType::kFloat32;
  bool is_ibm = false;
  bool swapped = false;
  std::array<size_t, 2> number_offsets{188, 192};  // of the inline and the crossline in a trace's header

  [[nodiscard]] int64_t trace_bytes() const { return kHeaderBytes + samples * size_of(dtype); }
  [[nodiscard]] Extent extent(int64_t first, int64_t end) const {
    return {file, start + first * trace_bytes(), (end - first) * trace_bytes()};
  }
  [[nodiscard]] TraceHeader parse(std::span<const std::byte> trace) const;
  [[nodiscard]] TraceHeader header(int64_t trace) const;

  [[nodiscard]] Encoding encoding() const { return {dtype, swapped && !is_ibm}; }
  // Writes a trace's samples in that encoding.
  void decode(std::span<const std::byte> trace, std::byte* out) const;
};

bool is_segy(const Probe& probe);
// Throws kData.
Traces read_traces(const Probe& probe);

}  // namespace patchfeed::segy
