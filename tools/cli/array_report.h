#pragma once

#include "inspection/array_statistics.h"
#include "json_output.h"
#include "terminal.h"

namespace patchfeed::cli {

// What `inspect` found out about one array.
struct ArrayReport {
  std::string name;
  ArrayInfo info;
  std::optional<ArrayStatistics> statistics;
  std::optional<Coords> patch;  // on all of its axes
  std::optional<ChunkCount> chunks;
  bool lacks_grid = false;  // it is drawn on its image, so its shape says nothing

  [[nodiscard]] Json json() const;
  void print() const;
  // As a row under kHeadings, without statistics and patch.
  [[nodiscard]] std::vector<std::string> row() const;
  static constexpr std::array kHeadings{"array",       "shape",  "dtype", "spacing",
                                        "orientation", "chunks", "codec", "access"};
};

}  // namespace patchfeed::cli
