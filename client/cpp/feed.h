#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "client/batch_data.h"
#include "client/connection.h"
#include "client/host_ring.h"
#include "core/schedule.h"
#include "patchfeed/loader.h"

namespace patchfeed {

// One open stream: it keeps batches in flight ahead of the trainer, and hands them over by position. Its methods
// are for one thread at a time; a thread of its own receives, and starts the copies to the GPU.
class Feed {
 public:
  // Null if `shared_memory` is asked for and the daemon's ring cannot be reached. `options` must outlive the feed.
  static std::unique_ptr<Feed> open(const Connection& connection, const v1::StreamSpec& spec, const Options& options,
                                    bool shared_memory, std::optional<int> device);
  ~Feed();

  [[nodiscard]] const Schedule& schedule() const { return schedule_; }
  [[nodiscard]] const std::vector<std::string>& subjects() const { return subjects_; }
  [[nodiscard]] const std::vector<std::string>& stitch_plans() const { return stitch_plans_; }
  [[nodiscard]] const std::map<std::string, std::string>& digests() const { return digests_; }
  [[nodiscard]] bool shared_memory() const { return shared_memory_; }

  // Waits for the batch. The batches after it, into the next epoch, are fetched ahead; asking for any other discards
  // those.
  std::shared_ptr<BatchData> take(const Position& position);

 private:
  struct Request {
    Position position;
    std::shared_ptr<BatchData> batch;
    bool wanted = true;
    std::exception_ptr failure;
  };
  using Lock = std::unique_lock<std::mutex>;

  Feed(const Connection& connection, const Options& options, bool shared_memory);
  v1::Opened await_opened();
  bool attach(const v1::Opened& opened, const std::string& address, std::optional<int> device);
  void wait(Lock& lock);

  [[nodiscard]] size_t wanted_count() const;
  void restart_at(const Position& position, Lock& lock);
  void fetch_ahead(Lock& lock);

  void receive();
  bool receive_answer(const v1::StreamResponse& response);

  const Options& options_;
  const bool shared_memory_;
  std::unique_ptr<Call> call_;
  const std::shared_ptr<Monitor> monitor_ = std::make_shared<Monitor>();

  // Fixed once open.
  Schedule schedule_;
  std::vector<std::string> subjects_;
  std::vector<std::string> stitch_plans_;
  std::map<std::string, std::string> digests_;
  size_t prefetch_ = 1;
  int64_t slot_bytes_ = 0;
  std::shared_ptr<HostRing> host_ring_;
  std::unique_ptr<DeviceRing> device_ring_;  // after the host ring, which it must unpin first

  // Under the monitor.
  std::deque<v1::StreamResponse> notices_;  // what came before the batches
  std::deque<Request> in_flight_;
  std::deque<Request> arrived_;
  std::optional<Position> next_to_take_;
  Position next_to_fetch_;
  std::exception_ptr ending_;

  int64_t next_on_wait_ = 0;
  std::thread receiver_;
};

// Through Options::on_warning, or else to stderr.
void warn(const Options& options, const std::string& message);

}  // namespace patchfeed
