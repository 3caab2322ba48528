#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/function_ref.h"

// Sharing one sample's work with workers that are idle. No result may depend on who does which piece.
namespace patchfeed {

// Deals out pieces. Every thread of a crew walks through all of them in the same order, and asks at each.
class Claims {
 public:
  explicit Claims(std::atomic<int64_t>& next) : next_(next) {}

  // Whether the piece is this thread's.
  bool take();

 private:
  std::atomic<int64_t>& next_;
  int64_t piece_ = 0;
  int64_t claimed_ = -1;
};

// A helper that asked for scratch gets its own, as large as the caller's. The caller's own call gets none.
using CrewWork = FunctionRef<void(Claims&, std::span<std::byte> scratch)>;

// While one lives, its thread's split_work() goes through it.
class Crew {
 public:
  Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  virtual ~Crew();

  [[nodiscard]] virtual int64_t idle_helpers() const = 0;
  // Runs `work` here and on up to that many helpers, and returns when all that began have ended.
  virtual void run(int64_t helpers, bool with_scratch, CrewWork work) = 0;
};

// How many pieces are worth making of work on this many values: 1 unless a helper is idle.
int64_t useful_pieces(int64_t values);

// Runs `work` on up to `threads` threads, this one among them. Throws what any of them threw.
void split_work(int64_t threads, bool with_scratch, CrewWork work);

// Visits [0, count) in runs, perhaps on several threads. Each item stands for `values` values.
inline void split_range(int64_t count, int64_t values, FunctionRef<void(int64_t first, int64_t end)> visit) {
  const int64_t pieces = std::min(count, useful_pieces(count * values));
  split_work(pieces, false, [&](Claims& claims, std::span<std::byte> /*scratch*/) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      if (claims.take()) visit(count * piece / pieces, count * (piece + 1) / pieces);
    }
  });
}

}  // namespace patchfeed
