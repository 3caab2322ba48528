#include "stitch/grid_stitcher.h"

#include <unistd.h>

#include <deque>
#include <map>

#include "base/error.h"
#include "kernels/blend_kernels.h"
#include "stitch/assembler.h"
#include "stitch/background.h"

namespace patchfeed {
namespace {

// One batch is blended while the next is copied. Small ones may queue up further, behind a slow write.
constexpr int64_t kLeastQueued = 2;
constexpr int64_t kMostQueued = 256;

[[noreturn]] void fail_finished(int64_t subject) {
  fail(ErrorCode::kUsage,
       "subject number {} is finished, or not this rank's; add each of the loader's batches once, and make a new "
       "Stitcher for each epoch",
       subject);
}

struct Row {
  size_t subject = 0;
  PredictedWindow window;
  int64_t index = -1;
};

}  // namespace

// What the caller's thread does. It keeps its own tally of the windows, so that mistakes are refused at once.
class GridStitcher::Intake {
 public:
  Intake(const std::vector<std::string>& plans, std::string out, const StitchOptions& options)
      : assembler_(plans, std::move(out), options), plans_(assembler_.plans()), is_full_(plans_.size()) {
    for (size_t subject = 0; subject < plans_.size(); ++subject) {
      const std::optional<SweepProgress>& resumed = assembler_.resumed(subject);
      if (resumed && resumed->skipped < plans_[subject].windows) ++awaited_;
    }
  }

  [[nodiscard]] const Assembler& assembler() const { return assembler_; }

  void add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat) {
    check_rows(rows);
    const int64_t channels = assembler_.settle(prediction, std::ssize(rows.subject));
    const int64_t row_bytes = channels * plans_[0].window.product() * size_of(prediction.dtype);
    Copy& copy = free_copy(std::max<int64_t>(1, std::ssize(rows.subject) * row_bytes), heartbeat);
    std::vector<Row> copied;
    for (size_t row = 0; row < rows.subject.size(); ++row) {
      if (!rows.valid[row]) continue;
      const std::span values(static_cast<const std::byte*>(prediction.data) + row * row_bytes, row_bytes);
      copied.push_back(copy_row(rows, row, values, prediction.dtype, channels, copy.bytes.data() + row * row_bytes));
    }
    std::vector<Row> claimed;
    try {
      for (const Row& row : copied) {
        if (claim(row)) claimed.push_back(row);
      }
    } catch (const Error&) {
      copy.task = hand_over(std::move(claimed));
      throw;
    }
    copy.task = hand_over(std::move(claimed));
    // No inference is left to overlap with, and a program may read the outputs now.
    if (awaited_ == 0) background_.wait_for_all(heartbeat);
    throw_failure();
  }

  void flush(Heartbeat heartbeat) {
    background_.wait_for_all(heartbeat);
    throw_failure();
  }

  std::vector<std::string> finish(Heartbeat heartbeat) {
    flush(heartbeat);
    copies_.clear();
    return assembler_.finish(heartbeat);
  }

  void abandon(Heartbeat heartbeat) {
    const auto drop_all = [&] {
      (void)background_.take_failure();
      assembler_.abandon();
      tallies_.clear();
      copies_.clear();
    };
    try {
      background_.wait_for_all(heartbeat);
    } catch (...) {
      background_.cancel();
      drop_all();
      throw;
    }
    drop_all();
  }

 private:
  // Of one batch's prediction.
  struct Copy {
    Mapping bytes;
    int64_t task = 0;  // that reads it
  };

  void check_rows(const Rows& rows) const {
    const StitchPlan& plan = plans_[0];
    const size_t count = rows.subject.size();
    if (rows.valid.size() != count || rows.center.size() != count * plan.window.rank()) {
      fail(ErrorCode::kUsage, "the batch's subject, center and valid do not agree; pass it as the loader gave it");
    }
    if ((plan.tells_axes && rows.window_axes.size() != rows.center.size()) ||
        (plan.views > 1 && rows.index.size() != count)) {
      fail(ErrorCode::kUsage,
           "the batch lacks window_axes or index, by which flips and turns are undone; pass it as the loader gave it");
    }
    for (size_t row = 0; row < count; ++row) {
      const auto subject = static_cast<size_t>(rows.subject[row]);
      if (rows.valid[row] && (subject >= plans_.size() || plans_[subject].owned.empty() || is_full_[subject])) {
        fail_finished(rows.subject[row]);
      }
    }
  }

  // The oldest is used again, since touching new memory takes longer than the copy.
  Copy& free_copy(int64_t bytes, Heartbeat heartbeat) {
    const int64_t most = std::clamp(assembler_.memory() / 4 / bytes, kLeastQueued, kMostQueued);
    Mapping memory;
    while (!copies_.empty() && (std::ssize(copies_) >= most || (!memory && background_.has_run(copies_[0].task)))) {
      background_.wait_for(copies_[0].task, heartbeat);
      if (copies_[0].bytes.size() >= bytes) memory = std::move(copies_[0].bytes);
      copies_.pop_front();
    }
    return copies_.emplace_back(Copy{memory ? std::move(memory) : large_buffer(bytes)});
  }

  Row copy_row(const Rows& rows, size_t row, std::span<const std::byte> values, DType dtype, int64_t channels,
               std::byte* to) const {
    const auto subject = static_cast<size_t>(rows.subject[row]);
    const StitchPlan& plan = plans_[subject];
    const auto rank = static_cast<size_t>(plan.window.rank());
    const Coords center(rows.center.subspan(row * rank, rank));
    const PredictedWindow window(
        to, dtype, channels, center, plan.window,
        plan.tells_axes ? rows.window_axes.subspan(row * rank, rank) : std::span<const int64_t>());
    if (copy_and_find_nan(values, to, dtype) && window.has_nan(plan.owned)) {
      fail(ErrorCode::kData,
           "subject {}: the prediction for the window at {} holds NaN; look for NaN in the model's input and weights, "
           "or for an overflow in float16",
           plan.id, shape_text(center));
    }
    return {subject, window, rows.index.size() == rows.subject.size() ? rows.index[row] : -1};
  }

  // False if only an earlier attempt needed the window.
  bool claim(const Row& row) {
    if (is_full_[row.subject]) fail_finished(static_cast<int64_t>(row.subject));
    const std::optional<SweepProgress>& resumed = assembler_.resumed(row.subject);
    if (!resumed) return false;
    WindowTally& tally =
        tallies_.try_emplace(row.subject, plans_[row.subject], resumed->restart, resumed->skipped).first->second;
    if (!tally.claim(row.window.box(), row.index)) return false;
    if (tally.is_full()) {
      tallies_.erase(row.subject);
      is_full_[row.subject] = true;
      --awaited_;
    }
    return true;
  }

  int64_t hand_over(std::vector<Row> rows) {
    return background_.push([this, rows = std::move(rows)] {
      for (const Row& row : rows) {
        background_.attempt(
            [&](Heartbeat heartbeat) { assembler_.add(row.subject, row.window, row.index, heartbeat); });
      }
      background_.attempt([&](Heartbeat) { assembler_.save_progress(); });
    });
  }

  void throw_failure() {
    if (const std::exception_ptr failure = background_.take_failure()) std::rethrow_exception(failure);
  }

  Assembler assembler_;
  const std::vector<StitchPlan>& plans_;
  std::map<size_t, WindowTally> tallies_;  // of the subjects that have some of their windows
  std::vector<bool> is_full_;
  int64_t awaited_ = 0;      // subjects that lack windows
  std::deque<Copy> copies_;  // the oldest first
  Background background_;    // last, since its tasks use the rest
};

GridStitcher::GridStitcher(const std::vector<std::string>& plans, std::string out, const StitchOptions& options)
    : intake_(std::make_unique<Intake>(plans, std::move(out), options)), process_(getpid()) {}

GridStitcher::~GridStitcher() {
  // A child has no thread to wait for, and the unfinished files are still its parent's.
  [[maybe_unused]] const Intake* const leaked = is_forked() ? intake_.release() : nullptr;
}

bool GridStitcher::is_forked() const { return getpid() != process_; }

GridStitcher::Intake& GridStitcher::intake() const {
  if (is_forked()) fail(ErrorCode::kUsage, "a Stitcher cannot be used after a fork; make a new one in the child");
  return *intake_;
}

bool GridStitcher::undoes_turns() const { return intake_->assembler().plans()[0].tells_axes; }

int64_t GridStitcher::first_step() const { return intake_->assembler().first_step(); }

const std::string& GridStitcher::warning() const { return intake_->assembler().warning(); }

void GridStitcher::add(const Rows& rows, const Prediction& prediction, Heartbeat heartbeat) {
  intake().add(rows, prediction, heartbeat);
}

void GridStitcher::flush(Heartbeat heartbeat) { intake().flush(heartbeat); }

std::vector<std::string> GridStitcher::finish(Heartbeat heartbeat) { return intake().finish(heartbeat); }

void GridStitcher::abandon(Heartbeat heartbeat) {
  if (!is_forked()) intake_->abandon(heartbeat);
}

}  // namespace patchfeed
