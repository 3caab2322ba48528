#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/number.h"
#include "base/search.h"
#include "base/text.h"
#include "cache/work_buffer.h"
#include "formats/chunked_volume.h"
#include "formats/masked_volume.h"
#include "formats/place.h"
#include "formats/segy/survey.h"

namespace patchfeed {
namespace segy {
namespace {

constexpr std::string_view kAllTraces = "/traces";
constexpr int64_t kUsualChunkBytes = 128 * kKiB;

// A chunk is a run of whole traces. Without a survey they are simply listed. It is either the samples, which are 0
// where a trace is lacking, or their mask, which is 0 for dead traces too.
class SegyVolume final : public ChunkedVolume {
 public:
  SegyVolume(const Probe& probe, const ArrayInfo& info, Traces traces, std::optional<Survey> survey, bool is_mask)
      : ChunkedVolume(probe.storage, probe.name.text(), info,
                      Digest(probe.file->version()).add(is_mask ? "SEG-Y mask 1" : "SEG-Y 1").add(probe.name.inner),
                      {}),
        traces_(std::move(traces)),
        survey_(std::move(survey)),
        is_mask_(is_mask) {}

 private:
  // The first trace of the line at `place` or beyond. Only a line with gaps takes a search.
  [[nodiscard]] int64_t trace_at(const Survey::Line& line, int64_t place) const {
    const int64_t count = line.end_trace - line.first_trace;
    const int64_t gaps = line.end_place - line.first_place - count;
    const int64_t low = line.first_trace + std::clamp<int64_t>(place - line.first_place - gaps, 0, count);
    const int64_t high = line.first_trace + std::clamp<int64_t>(place - line.first_place, 0, count);
    return low + first_where(high - low, [&](int64_t i) {
             return survey_->places.index_of(traces_.header(low + i).numbers[1 - survey_->slow]) >= place;
           });
  }

  [[nodiscard]] Extent extent_of(const Coords& cell) const {
    const Box box = box_of(cell);
    if (!survey_) return traces_.extent(box.start[0], std::min(box.end(0), traces_.count));
    const Survey::Line line = survey_->line(cell[0]);
    const int64_t first = trace_at(line, box.start[1]);
    const int64_t end = trace_at(line, box.end(1));
    if (end < first || end - first > box.size[1]) throw ChunkFault("its traces are not in the order of their numbers");
    return traces_.extent(first, end);
  }

  // The mask names no bytes, which would count as spent before the samples are decoded from them.
  [[nodiscard]] std::optional<StoredChunk> locate(const Coords& cell) const override {
    const Extent bytes = extent_of(cell);
    if (bytes.size == 0) return std::nullopt;
    return StoredChunk{is_mask_ ? Extent{bytes.file} : bytes};
  }

  void plan_stored(const Coords& cell, const StoredChunk& /*stored*/, ReadPlan& plan) const override {
    plan.ranges.push_back(extent_of(cell));
  }

  void decode(const Coords& cell, const StoredChunk& /*stored*/, std::span<std::byte> out) const override {
    const Extent stored = extent_of(cell);
    const WorkBuffer buffer(storage().blocks, decoder_bytes());
    const std::span<std::byte> bytes = buffer.bytes().first(stored.size);
    traces_.file->read_planned(stored.offset, bytes);
    std::ranges::fill(out, std::byte{0});
    int64_t row = -1;
    for (int64_t at = 0; at < stored.size; at += traces_.trace_bytes()) {
      const TraceHeader header = traces_.parse(bytes.subspan(at));
      row = survey_ ? row_of(header, box_of(cell), row) : row + 1;
      std::byte* samples = &out[row * traces_.samples * size_of(info().encoding.dtype)];
      if (is_mask_) {
        std::memset(samples, header.is_dead ? 0 : 1, traces_.samples);
      } else {
        traces_.decode(bytes.subspan(at), samples);
      }
    }
  }

  [[nodiscard]] int64_t row_of(const TraceHeader& header, const Box& box, int64_t previous) const {
    const int64_t row = survey_->places.index_of(header.numbers[1 - survey_->slow]).value_or(-1) - box.start[1];
    if (survey_->lines.index_of(header.numbers[survey_->slow]) != box.start[0] || row <= previous ||
        row >= box.size[1]) {
      throw ChunkFault(fmt::format("the trace of inline {} and crossline {} is repeated or out of order",
                                   header.numbers[0], header.numbers[1]));
    }
    return row;
  }

  void check_now_and_then() const override { traces_.file->check_now_and_then(); }

  [[nodiscard]] int64_t decoder_bytes() const override {
    return info().chunk[info().chunk.rank() - 2] * traces_.trace_bytes();
  }

  Traces traces_;
  std::optional<Survey> survey_;
  bool is_mask_;
};

// From the ends of the longest line, and the trace that is furthest from it. World z is minus the time.
void read_place(const Traces& traces, const Survey& survey, ArrayInfo& info) {
  int64_t longest = 0;
  const auto length = [&](int64_t line) { return survey.line(line).end_place - survey.line(line).first_place; };
  for (int64_t line = 1; line < std::ssize(survey.uneven); ++line) {
    if (length(line) > length(longest)) longest = line;
  }
  const int64_t furthest = 2 * longest < survey.lines.count ? survey.lines.count - 1 : 0;
  const Survey::Line line = survey.line(longest);
  const TraceHeader near = traces.header(line.first_trace);
  const TraceHeader along = traces.header(line.end_trace - 1);
  const TraceHeader across = traces.header(survey.line(furthest).first_trace);
  const auto place = static_cast<double>(line.first_place);
  Affine affine{{{}, {}, {-traces.interval, 0, 0, -near.delay}}};
  for (size_t row = 0; row < 2; ++row) {
    affine[row][1] = (along.position[row] - near.position[row]) / static_cast<double>(length(longest) - 1);
    const double aside = affine[row][1] * (static_cast<double>(survey.line(furthest).first_place) - place);
    affine[row][2] = (across.position[row] - near.position[row] - aside) / static_cast<double>(furthest - longest);
    affine[row][3] = near.position[row] - affine[row][1] * place - affine[row][2] * static_cast<double>(longest);
  }
  if (!is_usable(affine)) return;
  info.affine = affine;
  info.frame = Frame::kMap;
  info.spacing = {std::hypot(affine[0][2], affine[1][2]), std::hypot(affine[0][1], affine[1][1]), traces.interval};
  info.notes.emplace_back("samples are in milliseconds, or in its unit of depth");
}

void describe_survey(const Traces& traces, const Survey& survey, ArrayInfo& info) {
  const std::array<std::string, 2> names{"inline", "crossline"};
  for (const size_t number : {survey.slow, 1 - survey.slow}) {
    const Numbering& axis = number == survey.slow ? survey.lines : survey.places;
    info.shape.push_back(axis.count);
    info.axes.push_back({names[number], AxisKind::kSpace});
    info.notes.push_back(
        fmt::format("{}s {} to {}", names[number], axis.first, axis.first + (axis.count - 1) * axis.step));
  }
  const int64_t lacking = info.shape.product() - traces.count;
  if (lacking > 0) info.notes.push_back(fmt::format("{} places have no trace", lacking));
  info.held_bytes = 2 * std::ssize(survey.uneven) * static_cast<int64_t>(sizeof(Survey::Line));
  read_place(traces, survey, info);
}

// As in /9/21, counted from 1 like the standard's tables.
void read_number_offsets(const ArrayName& name, Traces& traces) {
  const std::string_view inner = std::string_view(name.inner).substr(1);
  const size_t slash = std::min(inner.find('/'), inner.size());
  const std::array parts{inner.substr(0, slash), inner.substr(std::min(slash + 1, inner.size()))};
  for (size_t i = 0; i < 2; ++i) {
    const int64_t byte = parse_number<int64_t>(parts[i]).value_or(0);
    if (byte < 1 || byte > Traces::kHeaderBytes - 3) {
      fail(ErrorCode::kData, "{}: name the bytes of the inline and the crossline, as in :/189/193, or :{}", name.text(),
           kAllTraces);
    }
    traces.number_offsets[i] = byte - 1;
  }
}

std::optional<Survey> survey_of(const Probe& probe, Traces& traces) {
  if (probe.name.inner == kAllTraces) return std::nullopt;
  if (!probe.name.inner.empty()) read_number_offsets(probe.name, traces);
  std::optional<Survey> survey = find_survey(traces, probe.memory);
  if (survey) return survey;
  fail(ErrorCode::kData,
       "{0}: the inline and crossline numbers at bytes {1} and {2} make no sorted cube with one trace in each place; "
       "name "
       "other bytes, as in {0}:/9/21, or read {0}:{3} as a 2-D section",
       probe.name.file, traces.number_offsets[0] + 1, traces.number_offsets[1] + 1, kAllTraces);
}

std::unique_ptr<Volume> open(const Probe& probe) {
  Traces traces = read_traces(probe);
  std::optional<Survey> survey = survey_of(probe, traces);
  ArrayInfo info{.format = "SEG-Y", .encoding = traces.encoding()};
  if (survey) {
    describe_survey(traces, *survey, info);
  } else {
    info.shape.push_back(traces.count);
    info.axes.push_back({"trace", AxisKind::kSpace});
  }
  info.chunk = Coords::filled(info.shape.rank(), 1);
  const int last = info.shape.rank() - 1;
  info.chunk[last] = std::clamp<int64_t>(kUsualChunkBytes / traces.trace_bytes(), 1, info.shape[last]);
  info.chunk.push_back(traces.samples);
  info.shape.push_back(traces.samples);
  // It is time or depth, and patches are cut along it like the others.
  info.axes.push_back({"sample", AxisKind::kSpace});
  info.access = Access::kDecoded;
  if (traces.is_ibm) info.codec = "IBM floats";
  const ArrayInfo of_mask{.format = info.format, .shape = info.shape, .access = info.access, .chunk = info.chunk};
  return make_masked_volume(probe.storage, std::make_unique<SegyVolume>(probe, info, traces, survey, false),
                            {.mask = std::make_shared<SegyVolume>(probe, of_mask, traces, survey, true)});
}

}  // namespace
}  // namespace segy

const Format kSegyFormat{"SEG-Y", segy::is_segy, segy::open, [](const Probe&) { return std::vector<std::string>{""}; }};

}  // namespace patchfeed
