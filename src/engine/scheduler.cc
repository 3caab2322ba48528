#include "engine/scheduler.h"

#include <condition_variable>
#include <list>
#include <thread>

#include "base/error.h"
#include "cache/late_checks.h"
#include "engine/lookahead.h"
#include "engine/task.h"
#include "engine/units.h"
#include "engine/worker_crew.h"

namespace patchfeed {
namespace {

// These two bound the memory of the plans, which is part of a stream's overhead.
constexpr int64_t kMaxPlannedRows = 2048;
constexpr int64_t kMaxPredictedTasks = 1024;
// A stream that reaches that many tasks may have as many again, if it can reserve this from an ample budget.
constexpr int64_t kBytesForMoreTasks = kMiB;
// Each level of an index takes a round of planning and fetching.
constexpr int kMaxRounds = 32;
// If fetched bytes are gone this often before their use, they do not fit the cache together.
constexpr int kMaxMisses = 3;

struct Batch {
  Position position;
  Job::Batch rows;
  BatchLayout layout;
  int64_t parts = 1;                   // of each row
  std::byte* slot = nullptr;           // set once it is asked for
  std::unique_ptr<LateChecks> checks;  // likewise
  bool dropped = false;                // it was predicted, and another was asked for
  int64_t unfinished = 0;              // parts of tasks
  std::promise<void> filled;
  std::exception_ptr failure;
  int64_t failed_order = 0;
};

// A task and how far it has come. The scheduler's lock guards all but `task`.
struct Work {
  Work(const Job& job, std::shared_ptr<Batch> of, int64_t first, int64_t end, int64_t place)
      : batch(std::move(of)), task(job, batch->rows, first, end), order(place), unfinished(batch->parts) {}

  enum class Stage { kNew, kDrawing, kDrawn, kFetching, kFetched, kComputing };

  std::shared_ptr<Batch> batch;
  Task task;
  int64_t order;
  int64_t unfinished;
  Stage stage = Stage::kNew;
  bool is_planned = false;    // it counts among the planned rows
  bool is_fetched = false;    // it counts in the window
  bool is_under_way = false;  // it counts in the window, and its bytes may have no memory yet
  bool too_large = false;
  int64_t bytes = 0;
  int64_t ready_at = 0;  // how many tasks were done when its bytes came
  std::optional<BlockCache::Turn> turn;
  std::vector<std::shared_ptr<const File>> files;
};

struct Step {
  enum class Kind { kDraw, kPlan, kCompute };

  Kind kind = Kind::kCompute;
  std::shared_ptr<Work> work;
  std::optional<int64_t> part;  // set if it computes, or plans again for a part that missed something
  int rounds = 0;
  int misses = 0;
  bool ahead = false;  // its batch had not been asked for when it began
};

}  // namespace

class Scheduler::State : public std::enable_shared_from_this<State> {
 public:
  State(const Job& job, Storage& storage, Workers& workers, std::shared_ptr<ScratchPool> scratch)
      : job_(job), storage_(storage), workers_(workers), scratch_(std::move(scratch)) {}

  Started start(const Position& position, std::byte* slot) {
    Lock lock(mutex_);
    size_forecast(lock);
    count_waiting();
    const bool in_order = !next_ || position == *next_;
    while (!predicted_.empty() && predicted_.front().batch->position != position) drop_first_predicted();
    if (predicted_.empty()) predict(position);
    const Predicted first = std::move(predicted_.front());
    predicted_.pop_front();
    predicted_tasks_ -= std::ssize(first.works);
    first.batch->slot = slot;
    first.batch->checks = std::make_unique<LateChecks>(first.batch->unfinished);
    next_ = job_.schedule().after(position);
    unanswered_.push_back(first.batch);
    Started started{first.batch->layout, first.batch->rows.rows, first.batch->filled.get_future()};
    for (const std::shared_ptr<Work>& work : first.works) {
      if (work->stage == Work::Stage::kFetched) compute(work);
    }
    lookahead_.requested(in_order, coarse_milliseconds());
    if (in_order) look_further(*next_);
    advance();
    return started;
  }

  void cancel(bool wait) {
    Lock lock(mutex_);
    cancelled_ = true;
    advance();
    if (!wait) return;
    idle_.wait(lock, [&] { return running_ == 0; });
    scratch_.reset();
  }

  Effort take_effort() {
    const Lock lock(mutex_);
    count_waiting();
    return std::exchange(effort_, {});
  }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Predicted {
    std::shared_ptr<Batch> batch;
    std::vector<std::shared_ptr<Work>> works;
  };

  // Up to work(), all of these run under the lock.

  void size_forecast(Lock& lock) {
    if (predicted_tasks_ < kMaxPredictedTasks / 2) more_tasks_.reset();
    Budget& budget = storage_.budget;
    // While some are left undrawn, more would be of no use.
    const bool wants_more = !more_tasks_ && predicted_tasks_ >= kMaxPredictedTasks && new_.empty();
    if (!wants_more || budget.unreserved() < budget.total() / 2) return;
    // It waits for borrowers, and they may wait for the lock.
    lock.unlock();
    std::optional<Budget::Share> share = budget.try_reserve(kBytesForMoreTasks);
    lock.lock();
    more_tasks_ = std::move(share);
  }

  void predict(const Position& position) {
    const auto batch = std::make_shared<Batch>(Batch{position, job_.batch_at(position)});
    batch->layout = job_.layout_of(batch->rows);
    const int64_t rows = batch->rows.rows;
    const Units units(rows, batch->layout.bytes, workers_.threads());
    batch->parts = std::min(units.parts, job_.most_parts());
    Predicted& predicted = predicted_.emplace_back(Predicted{batch});
    for (int64_t first = 0; first < rows; first += units.rows_in_each) {
      const int64_t end = std::min(rows, first + units.rows_in_each);
      new_.push_back(predicted.works.emplace_back(std::make_shared<Work>(job_, batch, first, end, ++works_)));
      batch->unfinished += batch->parts;
    }
    predicted_tasks_ += std::ssize(predicted.works);
  }

  // The view grows by a little more than each request uses up, so that drawing never holds up a batch for long.
  void look_further(const Position& next) {
    constexpr int kBatchesAtOnce = 4;
    const int64_t most = more_tasks_ ? 2 * kMaxPredictedTasks : kMaxPredictedTasks;
    for (int i = 0; i < kBatchesAtOnce && predicted_tasks_ < most; ++i) {
      const int64_t ahead = std::ssize(predicted_);
      const bool for_eviction = ahead < lookahead_.forecast_depth() && storage_.blocks.wants_more_turns();
      if (predicted_tasks_ >= lookahead_.fetch_depth() && !for_eviction) return;
      predict(predicted_.empty() ? next : job_.schedule().after(predicted_.back().batch->position));
    }
  }

  void drop_first_predicted() {
    predicted_.front().batch->dropped = true;
    for (const std::shared_ptr<Work>& work : predicted_.front().works) release(*work);
    predicted_tasks_ -= std::ssize(predicted_.front().works);
    predicted_.pop_front();
  }

  void release(Work& work) {
    if (std::exchange(work.is_under_way, false)) --tasks_under_way_;
    if (std::exchange(work.is_planned, false)) planned_rows_ -= work.task.rows();
    if (std::exchange(work.is_fetched, false)) --fetched_tasks_;
  }

  // Plans come before computing, which would otherwise always be ready first and keep the fetcher idle.
  void push(Step step) {
    const std::pair key(step.kind == Step::Kind::kCompute, step.work->order);
    ready_.emplace(key, std::move(step));
  }

  void compute(const std::shared_ptr<Work>& work) {
    work->stage = Work::Stage::kComputing;
    for (int64_t part = 0; part < work->batch->parts; ++part) push({Step::Kind::kCompute, work, part});
  }

  void advance() {
    if (cancelled_) return abandon();
    if (lookahead_.fetches() != (fetching_ != nullptr)) fetching_ = fetching_ ? nullptr : storage_.fetcher.join();
    start_fetches();
    start_draws();
    while (enqueued_ < std::ssize(ready_) && enqueued_ + running_ < workers_.threads() && !awaits_scratch_) {
      enqueue(nullptr);
    }
  }

  void start_draws() {
    const bool plans = lookahead_.fetches() || lookahead_.forecasts();
    for (; !new_.empty(); new_.pop_front()) {
      const std::shared_ptr<Work>& work = new_.front();
      const bool asked_for = work->batch->slot != nullptr;
      if (work->batch->dropped) continue;
      if (asked_for && !lookahead_.fetches()) {
        compute(work);
        continue;
      }
      if (!plans || planned_rows_ >= std::min(kMaxPlannedRows, job_.most_drawn_rows())) return;
      work->stage = Work::Stage::kDrawing;
      work->is_planned = true;
      work->turn.emplace(storage_.blocks);
      planned_rows_ += work->task.rows();
      drawn_.push_back(work);
      push({Step::Kind::kDraw, work});
    }
  }

  void start_fetches() {
    lacks_room_ = false;
    for (; !drawn_.empty(); drawn_.pop_front()) {
      const std::shared_ptr<Work>& work = drawn_.front();
      if (work->batch->dropped) continue;
      if (work->stage != Work::Stage::kDrawn) return;
      if (work->batch->slot == nullptr && fetched_tasks_ >= lookahead_.fetch_depth()) return;
      if (!lookahead_.fetches()) {
        compute(work);
        continue;
      }
      // An eighth is left for decoding, and for the blocks that no turn names.
      const int64_t needed = storage_.budget.unreserved() / 8 + (tasks_under_way_ + 1) * lookahead_.task_bytes();
      lacks_room_ = fetched_tasks_ >= lookahead_.window(storage_.fetcher.allowance()) ||
                    (fetched_tasks_ > 0 && !work->turn->has_room(needed));
      if (lacks_room_) return;
      work->stage = Work::Stage::kFetching;
      work->is_under_way = true;
      ++tasks_under_way_;
      work->is_fetched = true;
      ++fetched_tasks_;
      push({Step::Kind::kPlan, work});
    }
  }

  void abandon() {
    ready_.clear();
    new_.clear();
    drawn_.clear();
    predicted_.clear();
    more_tasks_.reset();
    fetching_.reset();
    if (running_ > 0) return;
    for (const std::shared_ptr<Batch>& batch : std::exchange(unanswered_, {})) {
      batch->filled.set_exception(std::make_exception_ptr(Error(ErrorCode::kUnavailable, "the stream has ended")));
    }
    idle_.notify_all();
  }

  void finish_part(Work& work, std::exception_ptr failure) {
    Batch& batch = *work.batch;
    if (failure && (!batch.failure || work.order < batch.failed_order)) {
      batch.failure = std::move(failure);
      batch.failed_order = work.order;
    }
    if (--work.unfinished == 0) {
      if (work.is_fetched) lookahead_.used(work.bytes, done_ - work.ready_at, storage_.fetcher.allowance());
      ++done_;
      release(work);
    }
    if (--batch.unfinished > 0) return;
    batch.failure ? batch.filled.set_exception(std::exchange(batch.failure, nullptr)) : batch.filled.set_value();
    unanswered_.remove(work.batch);
  }

  void after_fetch(Step step, bool complete, bool asked_store, Fetcher::Result result) {
    Work& work = *step.work;
    const bool asked_for = work.batch->slot != nullptr;
    const bool is_late = asked_for && !lacks_room_ && running_ + std::ssize(ready_) < workers_.threads();
    if (asked_store || result.bytes > 0 || result.too_large) lookahead_.fetched(is_late, coarse_milliseconds());
    work.ready_at = done_;
    work.bytes += result.bytes;
    work.too_large = work.too_large || result.too_large;
    std::ranges::move(result.files, std::back_inserter(work.files));
    // A failure ahead of time is met again if it lasts.
    if (result.failure && step.part) return finish_part(work, result.failure);
    if (!complete && !result.failure && !work.too_large && ++step.rounds < kMaxRounds) return push(std::move(step));
    if (std::exchange(work.is_under_way, false)) --tasks_under_way_;
    if (step.part) return push({Step::Kind::kCompute, step.work, step.part, 0, step.misses});
    // What a draw has read must not stay in the disk cache for the whole forecast.
    if (step.kind == Step::Kind::kDraw) work.files.clear();
    work.stage = step.kind == Step::Kind::kDraw ? Work::Stage::kDrawn : Work::Stage::kFetched;
    if (work.stage == Work::Stage::kFetched && asked_for) compute(step.work);
  }

  void count_waiting() {
    const double now = steady_seconds();
    const double passed = now - std::exchange(counted_until_, now);
    if (fetches_ == 0 || unanswered_.empty() || !ready_.empty()) return;
    effort_.disk_seconds += passed * static_cast<double>(workers_.threads() - running_);
  }

  void enqueue(ScratchPool::Lease lease) {
    ++enqueued_;
    workers_.enqueue([self = shared_from_this(), held = std::move(lease)]() mutable { self->work(std::move(held)); });
  }

  ScratchPool::Lease take_scratch() {
    if (awaits_scratch_) return nullptr;
    ScratchPool::Lease lease = scratch_->take([weak = weak_from_this()](ScratchPool::Lease granted) {
      const std::shared_ptr<State> self = weak.lock();
      if (!self) return;
      const Lock lock(self->mutex_);
      self->awaits_scratch_ = false;
      if (!self->cancelled_) self->enqueue(std::move(granted));
    });
    awaits_scratch_ = !lease;
    return lease;
  }

  // Runs the most urgent step. A lease is given back outside the lock, since that calls another stream, or this one.
  void work(ScratchPool::Lease lease) {
    Lock lock(mutex_);
    --enqueued_;
    if (!ready_.empty() && !lease) lease = take_scratch();
    if (ready_.empty() || !lease) return;
    count_waiting();
    Step step = std::move(ready_.extract(ready_.begin()).mapped());
    if (step.work->batch->dropped) return advance();
    step.ahead = step.work->batch->slot == nullptr;
    const bool blocking = step.kind == Step::Kind::kCompute && (step.work->too_large || step.misses == kMaxMisses);
    ++running_;
    advance();
    lock.unlock();
    if (!blocking) return run(std::move(step), std::move(lease), false);
    // What the cache cannot hold is read as it is needed, by a thread that may wait.
    std::shared_ptr<Block> memory = storage_.blocks.unlisted(Workers::kBytesPerThread, BlockCache::Evict::kAny);
    std::thread([self = shared_from_this(), step, held = std::move(lease), memory]() mutable {
      self->run(std::exchange(step, {}), std::move(held), true, std::move(memory));
    }).detach();
  }

  void run(Step step, ScratchPool::Lease lease, bool blocking, std::shared_ptr<Block> memory = nullptr) {
    Tally& tally = thread_tally() = {};
    const double began = blocking ? steady_seconds() : 0;
    const double cpu_before = thread_cpu_seconds();
    ReadPlan plan{.blocks_only = step.kind == Step::Kind::kDraw, .ahead = step.ahead};
    std::exception_ptr failure;
    bool missed = false;
    std::optional<WorkerCrew> crew;
    if (!blocking) crew.emplace(workers_, *scratch_);
    try {
      missed = step.kind == Step::Kind::kCompute && !fill(step, *lease, blocking, plan);
      if (missed) plan.complete = true;
      if (missed || step.kind != Step::Kind::kCompute) step.work->task.plan(plan);
    } catch (...) {
      failure = std::current_exception();
    }
    const double cpu = thread_cpu_seconds() - cpu_before + (crew ? crew->helpers_cpu_seconds() : 0);
    lease.reset();
    memory.reset();

    Lock lock(mutex_);
    count_waiting();
    count_effort(tally, cpu, blocking ? steady_seconds() - began - cpu : 0);
    if (missed && !failure) {
      lookahead_.missed(step.work->is_fetched, coarse_milliseconds());
      if (!step.work->turn) step.work->turn.emplace(storage_.blocks);
      step = {Step::Kind::kPlan, step.work, step.part, 0, step.misses + 1};
    }
    if (step.kind == Step::Kind::kCompute) {
      finish_part(*step.work, failure);
    } else {
      ++fetches_;
      lock.unlock();
      fetch(step, std::move(plan));
      lock.lock();
    }
    step = {};
    --running_;
    advance();
  }

  // False if it lacked something, which is added to `missing`.
  static bool fill(const Step& step, std::span<std::byte> scratch, bool blocking, ReadPlan& missing) {
    const Batch& batch = *step.work->batch;
    const RowPart part{step.part.value_or(0), batch.parts};
    std::optional<NonBlocking> scope;
    if (!blocking) scope.emplace();
    if (blocking && part.number == 0) step.work->task.read_ahead();
    const auto fill_part = [&] { step.work->task.fill(batch.layout, batch.slot, part, scratch); };
    return missing.attempt([&] { batch.checks->run(fill_part); });
  }

  void fetch(const Step& step, ReadPlan plan) {
    const bool complete = plan.complete;
    const bool asks_store = !plan.lookups.empty();
    const auto done = [self = shared_from_this(), step, complete, asks_store](Fetcher::Result result) {
      const Lock lock(self->mutex_);
      if (self->cancelled_) return;
      self->count_waiting();
      --self->fetches_;
      if (!step.work->batch->dropped) self->after_fetch(step, complete, asks_store, std::move(result));
      self->advance();
    };
    storage_.fetcher.fetch(std::move(plan), *step.work->turn, done);
  }

  void count_effort(const Tally& tally, double cpu, double blocked) {
    if (tally.chunks_decoded > 0) lookahead_.decoded();
    effort_.disk_seconds += std::max(0.0, blocked);
    (job_.composes() ? effort_.transform_seconds : effort_.copy_seconds) += std::max(0.0, cpu - tally.decode_seconds);
    effort_.tally += tally;
  }

  const Job& job_;
  Storage& storage_;
  Workers& workers_;
  std::shared_ptr<ScratchPool> scratch_;

  std::mutex mutex_;
  std::condition_variable idle_;
  bool cancelled_ = false;
  Lookahead lookahead_;
  std::shared_ptr<const void> fetching_;

  std::optional<Position> next_;  // after the last that was asked for
  std::deque<Predicted> predicted_;
  int64_t predicted_tasks_ = 0;
  std::optional<Budget::Share> more_tasks_;
  std::list<std::shared_ptr<Batch>> unanswered_;

  int64_t works_ = 0;
  int64_t done_ = 0;
  std::deque<std::shared_ptr<Work>> new_;
  std::deque<std::shared_ptr<Work>> drawn_;  // or being drawn
  int64_t planned_rows_ = 0;
  int64_t fetched_tasks_ = 0;
  int64_t tasks_under_way_ = 0;
  int64_t fetches_ = 0;
  bool lacks_room_ = false;  // then looking further ahead would not help

  std::multimap<std::pair<bool, int64_t>, Step> ready_;
  int64_t enqueued_ = 0;
  int64_t running_ = 0;
  bool awaits_scratch_ = false;

  Effort effort_;
  double counted_until_ = 0;
};

Scheduler::Scheduler(const Job& job, Storage& storage, Workers& workers, std::shared_ptr<ScratchPool> scratch)
    : state_(std::make_shared<State>(job, storage, workers, std::move(scratch))) {}

Scheduler::~Scheduler() { state_->cancel(true); }

Scheduler::Started Scheduler::start(const Position& position, std::byte* slot) { return state_->start(position, slot); }

void Scheduler::cancel() { state_->cancel(false); }

Effort Scheduler::take_effort() { return state_->take_effort(); }

}  // namespace patchfeed
