#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "patchfeed/batch.h"
#include "patchfeed/error.h"
#include "patchfeed/export.h"
#include "patchfeed/spec.h"

namespace patchfeed {

// Later releases only append members.
struct Options {
  // "unix:PATH" or "HOST:PORT". Several, with commas between, or a name with several addresses, are replicas that
  // share the work. If empty, PATCHFEED_ADDRESS; failing that, a private daemon is started.
  std::string address{};
  // "shm", "grpc", or "auto": shared memory if the daemon is on this host.
  std::string transport = "auto";
  // "cuda" or "cuda:N" for batches on a GPU; empty or "cpu" for host memory.
  std::string device{};
  std::int64_t rank = 0;
  std::int64_t world = 1;
  // Batches in flight. 0 lets the daemon choose.
  int prefetch = 0;
  // The private daemon's --memory, --cache-dir and --cache-size, such as "256MiB".
  std::string memory{};
  std::string cache_dir{};
  std::string cache_size{};
  // The cudaStream_t on which you use batches.
  void* stream = nullptr;

  // These run on the thread that called the loader. While opening; `total` is 0 if unknown.
  std::function<void(std::string_view task, std::int64_t done, std::int64_t total)> on_progress{};
  // By default, warnings go to stderr.
  std::function<void(std::string_view message)> on_warning{};
  // Runs every 50 ms of a wait for the daemon. It may throw to end the wait; no batch is lost.
  std::function<void()> on_wait{};

  // Each of these, if unset, comes from its variable, such as PATCHFEED_CONNECT_TIMEOUT.
  // Seconds to wait for a daemon that is starting, or starting again. By default 30.
  double connect_timeout = 0;
  // PEM files. The CA that signed the daemon's certificate turns TLS on; the others are the client's own.
  std::string tls_ca{};
  std::string tls_cert{};
  std::string tls_key{};
  std::string token_file{};

  // The part of the spec to stream, such as "val". By default "train", where the spec has `parts`.
  std::string part{};
};

// The daemon's resident set, in bytes.
struct DaemonMemory {
  std::int64_t rss = 0;
  std::int64_t peak_rss = 0;
  std::int64_t budget = 0;
};

class Loader;

// For patchfeed's own libraries. Not part of the API.
namespace detail {
PATCHFEED_API const std::vector<std::string>& stitch_plans(const Loader& loader);

// What a loader tells the other ranks. Those with the same topic must have the same terms. Neither holds a space.
struct RankPost {
  std::string topic;
  std::string terms;
};
PATCHFEED_API const RankPost& rank_post(const Loader& loader);
// Takes the terms of all that two ranks have opened on one topic, in order. Returns whether theirs bear out our `nth`,
// or false if that is still open. Throws ErrorCode::kUsage if they contradict it.
PATCHFEED_API bool compare_ranks(const std::vector<std::string>& ours, std::size_t nth,
                                 const std::vector<std::string>& theirs, std::int64_t their_rank);
}  // namespace detail

// One rank's stream of batches. Each loop over it is one epoch:
//
//   patchfeed::Loader loader(patchfeed::Spec::from_file("job.yaml"));
//   for (const patchfeed::Batch& batch : loader) train(batch["image"], batch["label"]);
//
// Use it from one thread at a time, and not in a forked child. Every fault is a patchfeed::Error.
class PATCHFEED_API Loader {
  struct Impl;

 public:
  // Returns once the data is checked, unpacked and indexed.
  explicit Loader(const Spec& spec, const Options& options = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  // Valid while the loader lives, until its next begin(), set_epoch(), seek() or load_state_dict(). If advancing
  // throws, the loader stays at that batch, and advancing again tries it again.
  class PATCHFEED_API Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    Batch& operator*() const { return *batch_; }
    Batch* operator->() const { return &*batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Loader;
    Iterator(Impl* loader, std::int64_t loop) : loader_(loader), loop_(loop) {}
    Impl* loader_;
    std::int64_t loop_;
    mutable std::optional<Batch> batch_;
  };

  // Starts the next epoch; but the first loop after opening, set_epoch(), seek() or load_state_dict() starts there.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

  // Steps in a full epoch; the same on every rank, unless the spec has `shard`.
  [[nodiscard]] std::int64_t size() const;
  // Samples in an epoch, over all ranks; with `shard`, this rank's.
  [[nodiscard]] std::int64_t samples() const;
  // The ids; a batch's `subject` indexes them.
  [[nodiscard]] const std::vector<std::string>& subjects() const;
  // "shm" or "grpc".
  [[nodiscard]] std::string_view transport() const;

  // The running loop's epoch, or else the next loop's.
  [[nodiscard]] std::int64_t epoch() const;
  // The next loop is this epoch from its start; but a restored epoch keeps its place.
  void set_epoch(std::int64_t epoch);
  // The next loop starts at this step of this epoch.
  void seek(std::int64_t epoch, std::int64_t step);

  // JSON: the place after the last batch yielded. It loads under any batch size and, without `shard`, any rank count.
  [[nodiscard]] std::string state_dict() const;
  // Throws ErrorCode::kState, naming what differs, if the state is of another stream.
  void load_state_dict(const std::string& state);

  // Replaces Options::stream for the batches yielded from now on.
  void set_stream(void* stream);
  // With replicas, of one of them.
  [[nodiscard]] DaemonMemory daemon_memory() const;

 private:
  friend const std::vector<std::string>& detail::stitch_plans(const Loader& loader);
  friend const detail::RankPost& detail::rank_post(const Loader& loader);
  std::unique_ptr<Impl> impl_;
};

}  // namespace patchfeed
