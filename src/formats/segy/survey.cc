#include "formats/segy/survey.h"

#include <algorithm>
#include <numeric>

#include "base/search.h"

namespace patchfeed::segy {
namespace {

constexpr int64_t kMaxLines = int64_t{1} << 16;
// A grid with more places than this for each trace comes from numbers that mean something else.
constexpr int64_t kMostPlacesForATrace = 64;

// One line's traces, with their numbers.
struct Run {
  int64_t first = 0;
  int64_t end = 0;
  int64_t line = 0;
  std::array<int64_t, 3> places{};  // of its first trace, its second, and its last
};

// Neighbouring lines are often equally long, which spares the search.
Run run_at(const Traces& traces, size_t slow, int64_t first, int64_t likely_length) {
  const auto line_of = [&](int64_t trace) { return traces.header(trace).numbers[slow]; };
  Run run{first, std::min(traces.count, first + likely_length), line_of(first)};
  if (line_of(run.end - 1) != run.line || (run.end < traces.count && line_of(run.end) == run.line)) {
    run.end = first + first_where(traces.count - first, [&](int64_t i) { return line_of(first + i) != run.line; });
  }
  const auto place_of = [&](int64_t trace) { return traces.header(trace).numbers[1 - slow]; };
  run.places = {place_of(first), place_of(std::min(first + 1, run.end - 1)), place_of(run.end - 1)};
  return run;
}

Numbering numbering_of(const std::vector<int64_t>& numbers, bool descends) {
  const auto [low, high] = std::ranges::minmax(numbers);
  int64_t step = 0;
  for (const int64_t number : numbers) step = std::gcd(step, number - low);
  step = std::max<int64_t>(step, 1);
  return {descends ? high : low, descends ? -step : step, (high - low) / step + 1};
}

std::optional<Survey> full_survey(const Traces& traces, size_t slow, const Run& first) {
  constexpr int64_t kProbes = 16;
  const int64_t length = first.end;
  if (traces.count % length != 0) return std::nullopt;
  const int64_t line_step = length == traces.count ? 1 : traces.header(length).numbers[slow] - first.line;
  const int64_t step = length == 1 ? 1 : first.places[1] - first.places[0];
  if (step == 0 || line_step == 0) return std::nullopt;
  Survey survey{slow, {first.line, line_step, traces.count / length}, {first.places[0], step, length}};
  for (int64_t probe = 0; probe <= kProbes; ++probe) {
    const int64_t line = (survey.lines.count - 1) * probe / kProbes;
    for (const int64_t place : {int64_t{0}, length - 1}) {
      const auto numbers = traces.header(line * length + place).numbers;
      if (survey.lines.index_of(numbers[slow]) != line || survey.places.index_of(numbers[1 - slow]) != place) {
        return std::nullopt;
      }
    }
  }
  return survey;
}

std::optional<Survey> uneven_survey(const Traces& traces, size_t slow, const Run& first, HeaderMemory& memory) {
  constexpr int64_t kBytesForALine = 256;
  std::vector<Run> runs{first};
  while (runs.back().end < traces.count) {
    if (std::ssize(runs) == kMaxLines) return std::nullopt;
    memory.add(kBytesForALine);
    runs.push_back(run_at(traces, slow, runs.back().end, runs.back().end - runs.back().first));
    if ((runs.back().line < runs.end()[-2].line) != (runs[1].line < runs[0].line)) return std::nullopt;
  }
  std::vector<int64_t> lines;
  std::vector<int64_t> places;
  bool descends = false;
  for (const Run& run : runs) {
    lines.push_back(run.line);
    places.insert(places.end(), run.places.begin(), run.places.end());
    descends |= run.places[2] < run.places[0];
  }
  Survey survey{slow, numbering_of(lines, lines.back() < lines.front()), numbering_of(places, descends)};
  if (survey.lines.count > kMaxLines ||
      survey.lines.count * survey.places.count / kMostPlacesForATrace > traces.count) {
    return std::nullopt;
  }
  memory.add(survey.lines.count * static_cast<int64_t>(sizeof(Survey::Line)));
  survey.uneven.resize(survey.lines.count);
  for (const Run& run : runs) {
    const Survey::Line line{run.first, run.end, *survey.places.index_of(run.places[0]),
                            *survey.places.index_of(run.places[2]) + 1};
    const bool repeats = run.end - run.first > 1 && run.places[0] == run.places[1];
    if (repeats || line.end_place - line.first_place < run.end - run.first) return std::nullopt;
    survey.uneven[*survey.lines.index_of(run.line)] = line;
  }
  return survey;
}

}  // namespace

std::optional<int64_t> Numbering::index_of(int64_t number) const {
  const int64_t index = (number - first) / step;
  return (number - first) % step == 0 && index >= 0 && index < count ? std::optional(index) : std::nullopt;
}

Survey::Line Survey::line(int64_t index) const {
  return uneven.empty() ? Line{index * places.count, (index + 1) * places.count, 0, places.count} : uneven[index];
}

std::optional<Survey> find_survey(const Traces& traces, HeaderMemory& memory) {
  // Neighbours share their line's number. A survey's corner may have lines of one trace, so its middle is asked too.
  std::array<int, 2> shared{};
  for (const int64_t trace : {int64_t{0}, traces.count / 3, traces.count / 2, traces.count / 2 + 1}) {
    if (trace + 1 >= traces.count) continue;
    const TraceHeader one = traces.header(trace);
    const TraceHeader next = traces.header(trace + 1);
    for (size_t i = 0; i < 2; ++i) shared[i] += one.numbers[i] == next.numbers[i] ? 1 : 0;
  }
  const size_t slow = shared[1] > shared[0] ? 1 : 0;
  const Run first = run_at(traces, slow, 0, 1);
  std::optional<Survey> survey = full_survey(traces, slow, first);
  return survey ? survey : uneven_survey(traces, slow, first, memory);
}

}  // namespace patchfeed::segy
