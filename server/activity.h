#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "engine/scheduler.h"
#include "patchfeed/error.h"
#include "patchfeed/v1/feed.pb.h"

namespace patchfeed {

// What the daemon's streams are doing and have done, for Status, the metrics and a drain. Thread-safe.
class Activity {
  struct Record {
    v1::StreamStatus status;
    double began = 0;
    double since = 0;  // when the time in the present state was last counted
    bool sending = false;
  };

 public:
  // One stream's entry, which it must not outlive. Thread-safe.
  class Stream {
   public:
    // Throws kResources if there are too many, and kUnavailable during a drain.
    Stream(Activity& activity, const std::string& peer);
    Stream(const Stream&) = delete;
    Stream& operator=(const Stream&) = delete;
    ~Stream();

    [[nodiscard]] int64_t id() const { return id_; }
    void opened(const v1::StreamStatus& description);
    void fetched(const v1::Fetch& fetch);
    void sending();
    // Ends a fetch. With no bytes, it failed.
    void answered(int64_t samples, int64_t bytes, const Effort& effort);

   private:
    Activity& activity_;
    std::list<Record>::iterator record_;
    int64_t id_ = 0;
  };

  explicit Activity(int max_streams);

  void count_error(ErrorCode code);
  // Fills in what concerns streams, and the memory of their slots.
  void report(v1::Status& status, bool details);

  void begin_drain() { draining_ = true; }
  [[nodiscard]] bool draining() const { return draining_; }
  // Throws kUnavailable once a drain has begun.
  void require_running() const;
  // Waits until what was accepted has been answered, or for `patience`.
  void await_answers(std::chrono::milliseconds patience);

 private:
  static void count_time(Record& record);

  const int max_streams_;
  const double began_;
  std::atomic<bool> draining_ = false;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::list<Record> records_;
  int64_t last_id_ = 0;
  v1::Counters ended_;
  std::map<std::string, int64_t> errors_;
};

// "spec", "data" and so on, as Status.errors and the log have them.
std::string kind_name(ErrorCode code);

}  // namespace patchfeed
