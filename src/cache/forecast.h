#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "cache/block_key.h"

namespace patchfeed {

// Which blocks will be read, and in what order. A turn is some reads that will happen together. One thread at a time.
class Forecast {
 public:
  using Turn = int64_t;

  // Each comes after all that were opened before it.
  Turn open(int64_t now);
  // A turn that has ended is opened again, in its old place.
  void add(Turn turn, const BlockKey& key, int64_t now);
  // Returns its keys; none if it had ended.
  std::vector<BlockKey> end(Turn turn);

  [[nodiscard]] std::optional<Turn> next_read(const BlockKey& key) const;
  // The first turn, if it was last added to before `time`.
  [[nodiscard]] std::optional<Turn> opened_before(int64_t time) const;
  // It must not be empty.
  [[nodiscard]] Turn last() const { return turns_.rbegin()->first; }
  // Turns and reads, each of which takes at most kBytesForEach.
  [[nodiscard]] int64_t size() const { return std::ssize(turns_) + read_count_; }
  static constexpr int64_t kBytesForEach = 128;

 private:
  struct Open {
    int64_t since = 0;
    std::vector<BlockKey> keys;
  };
  Turn next_turn_ = 0;
  std::map<Turn, Open> turns_;
  // In order, by the key's hash: a collision only makes a forecast wrong.
  std::unordered_map<size_t, std::vector<Turn>> reads_;
  int64_t read_count_ = 0;
};

}  // namespace patchfeed
