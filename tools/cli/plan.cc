#include <cmath>
#include <list>
#include <set>

#include "base/error.h"
#include "base/url.h"
#include "client/connection.h"
#include "client/private_daemon.h"
#include "engine/stream.h"
#include "inspection/class_shares.h"
#include "inspection/traffic.h"
#include "json_output.h"
#include "local.h"
#include "terminal.h"
#include "wire/ring.h"

namespace patchfeed::cli {
namespace {

// In bytes.
struct Memory {
  int64_t budget = 0;
  int64_t base = 0;
  int64_t slots = 0;
  int64_t streams = 0;  // their other reservations
  int64_t opening = 0;  // taken beyond those while a stream opens
  int64_t cache = 0;
  int64_t device = 0;  // of one rank; as much is pinned on the host
  int64_t disk_cache = 0;

  [[nodiscard]] int64_t reserved() const { return base + slots + streams; }
  [[nodiscard]] int64_t peak() const { return std::min(budget, reserved() + opening + cache); }
};

struct Plan {
  int64_t subjects = 0;
  int64_t samples = 0;
  Schedule schedule;
  BatchLayout layout;
  int threads = 0;
  SlotPlan slots;
  IoMode io = IoMode::kPread;
  Memory memory;
  std::optional<ClassShares> classes;
  std::optional<Traffic> traffic;
};

// Notes the least that was ever left of the budget, which opening's heartbeats show.
class WatchingReporter final : public Reporter {
 public:
  explicit WatchingReporter(const Budget& budget) : budget_(budget) {}

  void progress(std::string_view task, int64_t done, int64_t total) override {
    terminal_.progress(task, done, total);
    const std::lock_guard lock(mutex_);
    least_ = std::min(least_, budget_.unreserved());
  }
  // Once, though several streams say it.
  void warn(const std::string& message) override {
    const std::lock_guard lock(mutex_);
    if (warnings_.insert(message).second) terminal_.warn(message);
  }
  [[nodiscard]] int64_t least_unreserved() const { return least_; }

 private:
  const Budget& budget_;
  TerminalReporter terminal_;
  std::mutex mutex_;
  std::set<std::string> warnings_;
  int64_t least_ = budget_.unreserved();
};

void add_caches(const Job& job, int threads, Memory& memory) {
  const auto add = [](int64_t& sum, int64_t bytes) { sum = std::min(kMaxCount, sum + bytes); };
  const bool mapped = keeps_mappings(job.io());
  int64_t held = mapped ? job.sampler().index_bytes() : 0;
  // One worker's scratch is reserved, and the others borrow theirs.
  add(held, std::min(memory.budget, job.scratch_bytes()) * (threads - 1));
  if (job.io() == IoMode::kMapInPassing) add(held, threads * Reader::kMaxPassingBytes);
  job.catalog().for_each_volume([&](const Volume& volume) {
    const ArrayInfo& info = volume.info();
    if (info.access != Access::kInPlace) add(memory.disk_cache, bytes_in_chunks(info));
    // What is fetched is kept too, and is taken to be no larger.
    if (is_url(volume.name())) add(memory.disk_cache, bytes_in_chunks(info));
    if (info.access == Access::kDecoded || is_url(volume.name())) add(held, bytes_in_chunks(info));
    // Windows overlap, and a page counts once for each.
    if (mapped) add(held, bytes_in_chunks(info) + bytes_in_chunks(info) / 16);
  });
  memory.cache = std::min(held, memory.budget - memory.reserved());
}

// Its size at start depends on this machine's libraries, so one is started and asked.
v1::Status status_of_a_daemon(int64_t memory) {
  PrivateDaemon daemon({.memory = std::to_string(memory), .cache_size = "0"});
  return Connection(daemon.take_connection()).status();
}

// Opens the streams as the daemon would, so that what does not fit is refused in the daemon's way.
Plan make_plan(const PlanFlags& flags) {
  const JobSpec spec = read_job(flags.spec, flags.part, flags.world);
  Storage storage(storage_options(flags.cache, flags.roots));
  Budget& budget = storage.budget;
  const v1::Status daemon = status_of_a_daemon(budget.total());
  Plan plan{.threads = worker_count(budget.total(), flags.threads)};
  Memory& memory = plan.memory;
  memory.budget = budget.total();
  const Budget::Share base =
      reserve_base(budget, daemon.memory().base() - base_bytes(0, daemon.threads()), plan.threads);
  memory.base = base.bytes();
  Workers workers(storage, plan.threads);
  WatchingReporter reporter(budget);
  const SlotRequest request{flags.prefetch, flags.transport == "grpc" ? 0 : kHeldSlots};
  std::vector<Budget::Share> overheads;
  std::list<Stream> streams;
  for (int64_t number = 0; number < (flags.streams > 0 ? flags.streams : flags.world); ++number) {
    JobSpec own = spec;
    own.rank = number % spec.world;
    try {
      overheads.push_back(reserve_stream_overhead(budget));
      memory.slots += streams.emplace_back(storage, workers, own, request, std::nullopt, reporter).slots().bytes();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kResources) throw;
      fail(error.code(), "rank {}: {}", number, error.what());
    }
    if (number > 0) continue;
    memory.opening = std::max<int64_t>(0, budget.unreserved() - reporter.least_unreserved());
    const Job& first = streams.front().job();
    // Before anything is decoded, which a plan would then leave out.
    plan.traffic = estimate_traffic(storage, first, first.sampler().size(), reporter);
    plan.classes = class_shares(first, spec, flags.samples, budget, reporter);
  }
  const Job& job = streams.front().job();
  plan.layout = job.largest_layout();
  plan.slots = streams.front().slots();
  memory.streams = memory.budget - budget.unreserved() - memory.base - memory.slots;
  memory.device = (plan.slots.prefetch + kHeldSlots) * plan.slots.slot_bytes;
  add_caches(job, plan.threads, memory);
  if (const int64_t quota = storage.disk_cache.quota(); quota > 0 && memory.disk_cache > quota) {
    reporter.warn(fmt::format("the data takes {} in the disk cache, beyond its quota of {}; raise --cache-size",
                              bytes_text(memory.disk_cache), bytes_text(quota)));
  }
  plan.subjects = job.catalog().size();
  plan.schedule = job.schedule();
  // The schedule of `max_voxels` counts groups.
  plan.samples = spec.sampler.max_voxels > 0 ? job.sampler().size() : plan.schedule.samples;
  plan.io = job.io();
  return plan;
}

Json json_of(const ClassShare& share) {
  return {{"requested", cli::json_of(share.requested)},
          {"centers", share.centers},
          {"windows", share.windows},
          {"voxels", share.voxels}};
}

Json json_of(const Traffic& traffic) {
  return {{"requests", std::llround(traffic.uncached.requests)},
          {"bytes", std::llround(traffic.uncached.bytes)},
          {"requests_with_cache", std::llround(traffic.cached.requests)},
          {"bytes_with_cache", std::llround(traffic.cached.bytes)}};
}

Json json_of(const Plan& plan) {
  Json tensors = Json::object();
  for (const TensorLayout& tensor : plan.layout.tensors) {
    tensors[tensor.name] = {
        {"dtype", name_of(tensor.dtype)}, {"shape", cli::json_of(tensor.shape)}, {"bytes", tensor.bytes()}};
  }
  Json shares;
  if (plan.classes) {
    shares = {{"source", plan.classes->source},
              {"samples", plan.classes->samples},
              {"foreground", json_of(plan.classes->foreground)},
              {"classes", Json::object()}};
    for (const auto& [label, share] : plan.classes->classes)
      shares["classes"][fmt::format("{}", label)] = json_of(share);
  }
  const Memory& memory = plan.memory;
  return {{"subjects", plan.subjects},
          {"samples", plan.samples},
          {"steps", plan.schedule.steps(0)},
          {"batch_bytes", plan.layout.bytes},
          {"tensors", tensors},
          {"threads", plan.threads},
          {"slots", plan.slots.count},
          {"prefetch", plan.slots.prefetch},
          {"io", keeps_mappings(plan.io) ? "mmap" : "pread"},
          {"daemon",
           {{"budget", memory.budget},
            {"base", memory.base},
            {"slots", memory.slots},
            {"streams", memory.streams},
            {"opening", memory.opening},
            {"cache", memory.cache},
            {"peak", memory.peak()}}},
          {"pinned_bytes", memory.device},
          {"gpu_bytes", memory.device},
          {"disk_cache_bytes", memory.disk_cache},
          {"remote", plan.traffic ? json_of(*plan.traffic) : Json()},
          {"class_shares", shares}};
}

void print(const ClassShares& shares) {
  fmt::print("\nclasses of {}, in {} before augmentation\n", printable(shares.source),
             counted(shares.samples, "sample"));
  Table rows{{"class", "requested", "at the centre", "in the window", "of the voxels"}};
  const auto add_row = [&](std::string name, const ClassShare& share) {
    rows.push_back({std::move(name), share.requested ? percent_text(*share.requested) : "-",
                    percent_text(share.centers), percent_text(share.windows), percent_text(share.voxels)});
  };
  add_row("any but 0", shares.foreground);
  for (const auto& [label, share] : shares.classes) add_row(fmt::format("{}", label), share);
  print_table(rows, "<>>>>", "  ");
}

void print(const Traffic& traffic) {
  const auto row = [](const Traffic::Amount& amount, const char* when) {
    return std::vector<std::string>{counted(std::llround(amount.requests), "request"),
                                    bytes_text(std::llround(amount.bytes)), when};
  };
  fmt::print("\nfetched in an epoch, about\n");
  print_table({row(traffic.uncached, "if nothing is reused"), row(traffic.cached, "once, if the disk cache holds all")},
              ">><", "  ");
}

void print(const Plan& plan) {
  fmt::print("an epoch: {} from {}, in {}\n", counted(plan.samples, "sample"), counted(plan.subjects, "subject"),
             counted(plan.schedule.steps(0), "step"));
  fmt::print("\na batch: {}\n", bytes_text(plan.layout.bytes));
  Table tensors;
  for (const TensorLayout& tensor : plan.layout.tensors) {
    tensors.push_back(
        {tensor.name, std::string(name_of(tensor.dtype)), shape_text(tensor.shape), bytes_text(tensor.bytes())});
  }
  print_table(tensors, "<<<>", "  ");
  const Memory& memory = plan.memory;
  fmt::print("\nmemory, at most\n");
  print_table({{"daemon", bytes_text(memory.peak()), "of a budget of " + bytes_text(memory.budget)},
               {"  base", bytes_text(memory.base), "the program, with " + counted(plan.threads, "thread")},
               {"  slots", bytes_text(memory.slots),
                fmt::format("{} for a stream, {} in flight", plan.slots.count, plan.slots.prefetch)},
               {"  streams", bytes_text(memory.streams), "subjects' records, scratch and decoders"},
               {"  opening", bytes_text(memory.opening), "to unpack and index; given back"},
               {"  cache", bytes_text(memory.cache), "mapped and decoded data; yields to a lower --memory"},
               {"pinned", bytes_text(memory.device), "in each rank that uses a GPU"},
               {"GPU", bytes_text(memory.device), "in each such rank"},
               {"disk cache", bytes_text(memory.disk_cache), "to hold all that is fetched, unpacked or decoded"}},
              "<><", "  ");
  if (plan.traffic) print(*plan.traffic);
  if (plan.classes) print(*plan.classes);
}

}  // namespace

void plan(const PlanFlags& flags) {
  const Plan made = make_plan(flags);
  if (flags.json) return print_json(json_of(made));
  print(made);
}

}  // namespace patchfeed::cli
