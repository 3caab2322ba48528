#include "engine/task.h"

#include "base/error.h"

namespace patchfeed {

bool Task::draw(ReadPlan* missing) {
  std::unique_lock lock(mutex_);
  drawn_.resize(rows());
  is_drawn_.resize(rows());
  Reader reader(job_.io());
  bool all = true;
  for (int64_t row = 0; row < rows(); ++row) {
    if (is_drawn_[row]) continue;
    const auto draw_row = [&] {
      // A thread that may wait for a store must not keep the workers waiting for the lock.
      if (!NonBlocking::active()) lock.unlock();
      const Job::Drawn drawn = job_.draw(batch_, first_ + row, reader);
      if (!lock) lock.lock();
      if (!is_drawn_[row]) drawn_[row] = drawn;
      is_drawn_[row] = true;
    };
    if (missing == nullptr) draw_row();
    if (missing != nullptr) all &= missing->attempt(draw_row);
  }
  return all;
}

void Task::list_reads() {
  const std::lock_guard lock(mutex_);
  if (is_listed_) return;
  std::vector<Read> reads;
  job_.list_reads(batch_, drawn_, [&](const Volume& volume, const Box& box) { reads.push_back({&volume, box}); });
  reads_ = std::move(reads);
  is_listed_ = true;
}

void Task::plan(ReadPlan& plan) try {
  const NonBlocking scope(&plan);
  if (!draw(&plan)) return;
  list_reads();
  for (const Read& read : reads_) read.volume->plan(read.box, plan);
} catch (const Error&) {
  return;
}

void Task::read_ahead() {
  draw(nullptr);
  list_reads();
  for (const Read& read : reads_) read.volume->read_ahead(read.box);
}

void Task::fill(const BatchLayout& layout, std::byte* slot, RowPart part, std::span<std::byte> scratch) {
  draw(nullptr);
  job_.fill(batch_, layout, slot, {first_, drawn_, part}, scratch);
}

}  // namespace patchfeed
