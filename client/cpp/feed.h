#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "client/replica_set.h"

namespace patchfeed {

// A loader's batches: it keeps them in flight ahead of the trainer, over whichever replicas are up, and hands them
// over by position. Its methods are for one thread at a time, which alone runs the options' callbacks.
class Feed {
 public:
  // Returns once a stream is open. `options` are settled(), and must outlive the feed.
  Feed(const v1::StreamSpec& spec, const Options& options, std::optional<int> device);
  ~Feed();

  [[nodiscard]] const Contents& contents() const { return *common_.contents; }
  [[nodiscard]] v1::Status daemon_status() const;

  // Waits for the batch. The batches after it, into the next epoch, are fetched ahead; asking for any other discards
  // those.
  std::shared_ptr<BatchData> take(const Position& position);

 private:
  struct Asked {
    std::shared_ptr<Request> request;
    std::shared_ptr<Link> link;
  };
  using Lock = Monitor::Lock;

  void attend(Lock& lock);
  void pass_on_notices(Lock& lock);
  [[nodiscard]] size_t asked_of(const Link& link) const;
  [[nodiscard]] std::shared_ptr<Link> least_busy() const;
  void discard_from(size_t first, Lock& lock);
  void give_up_on_the_silent();
  void fetch_ahead(Lock& lock);

  Common common_;
  ReplicaSet replicas_;

  std::deque<Asked> window_;  // consecutive batches, from the next to be taken
  std::optional<Position> next_to_take_;
  Position next_to_fetch_;
  double unreported_wait_ = 0;
  int64_t next_on_wait_ = 0;
};

}  // namespace patchfeed
