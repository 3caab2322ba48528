#pragma once

#include <optional>
#include <vector>

#include "formats/segy/traces.h"

namespace patchfeed::segy {

// Numbers in even steps, which may be negative.
struct Numbering {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 1;

  // Empty if it is not among them.
  [[nodiscard]] std::optional<int64_t> index_of(int64_t number) const;
};

// Where the traces lie on the grid of lines. The file holds one line after another, and may lack any trace.
struct Survey {
  struct Line {
    int64_t first_trace = 0;
    int64_t end_trace = 0;
    int64_t first_place = 0;  // along the line, of its first trace and past its last
    int64_t end_place = 0;
  };

  size_t slow = 0;  // which of a trace's numbers names its line
  Numbering lines;
  Numbering places;
  std::vector<Line> uneven;  // empty if no trace is lacking

  [[nodiscard]] Line line(int64_t index) const;
};

// Reads a few headers of each line, or of the whole file if it lacks no trace. So whoever reads a trace must check its
// numbers. Empty if the traces are not sorted into lines, or if some share a place.
std::optional<Survey> find_survey(const Traces& traces, HeaderMemory& memory);

}  // namespace patchfeed::segy
