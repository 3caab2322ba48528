#pragma once

#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "cache/cutout.h"

namespace patchfeed {

// Which blocks will be read, and in what order. A turn is some reads that will happen together. One thread at a time.
class Forecast {
 public:
  using Turn = int64_t;
  struct Read {
    Turn turn = 0;
    Cutout cutout;
    bool is_firm = false;
    bool is_cut = false;  // its cutout was given a block, which may since have been evicted
  };

  // Each comes after all that were opened before it.
  Turn open(int64_t now);
  // A turn that has ended is opened again, in its old place. Beyond a few cutouts of a block, it reads all of it.
  Read& add(Turn turn, const CutoutRead& read, int64_t now);
  // Returns its keys; none if it had ended.
  std::vector<BlockKey> end(Turn turn);

  // In order. They last until the next add() or end().
  [[nodiscard]] std::span<Read> reads_of(const BlockKey& key);
  // The first turn, if it was last added to before `time`.
  [[nodiscard]] std::optional<Turn> opened_before(int64_t time) const;
  // It must not be empty.
  [[nodiscard]] Turn last() const { return turns_.rbegin()->first; }
  // Turns and reads, each of which takes at most kBytesForEach.
  [[nodiscard]] int64_t size() const { return std::ssize(turns_) + read_count_; }
  static constexpr int64_t kBytesForEach = 160;

 private:
  struct Open {
    int64_t since = 0;
    std::vector<BlockKey> keys;
  };
  Turn next_turn_ = 0;
  std::map<Turn, Open> turns_;
  std::unordered_map<BlockKey, std::vector<Read>, BlockKey::Hash> reads_;
  int64_t read_count_ = 0;
};

}  // namespace patchfeed
