#pragma once

#include <cstdint>

namespace patchfeed {

enum class LastBatch { kShort, kPad, kDrop };

// Names one batch of one rank.
struct Position {
  int64_t epoch = 0;
  int64_t restored = 0;  // samples that all ranks had consumed before step 0
  int64_t step = 0;
  bool operator==(const Position&) const = default;
};

// Which of an epoch's samples go into each step of one rank.
struct Schedule {
  int64_t samples = 0;
  int64_t batch = 1;
  int64_t rank = 0;
  int64_t world = 1;
  LastBatch last_batch = LastBatch::kShort;

  // The same on every rank.
  [[nodiscard]] int64_t steps(int64_t restored) const;
  // The index of the batch's first row. Under kPad, rows may lie at or beyond `samples`.
  [[nodiscard]] int64_t first_index(const Position& position) const;
  [[nodiscard]] int64_t rows(const Position& position) const;
  // Samples that all ranks have consumed before `position`.
  [[nodiscard]] int64_t consumed(const Position& position) const;
  // The batch that follows, which may be the next epoch's first.
  [[nodiscard]] Position after(const Position& position) const;
};

}  // namespace patchfeed
