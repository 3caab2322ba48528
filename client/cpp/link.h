#pragma once

#include <deque>
#include <memory>

#include "base/function_ref.h"
#include "client/batch_data.h"
#include "client/connection.h"
#include "client/contents.h"
#include "client/host_ring.h"

namespace patchfeed {

// One batch that was asked for. Under the monitor; but it holds a lease, so let it die only with that unlocked.
struct Request {
  Position position;
  std::shared_ptr<BatchData> batch = std::make_shared<BatchData>();  // until it has arrived, the link's alone
  bool wanted = true;
  bool arrived = false;
  std::exception_ptr failure;
};

// One open stream with one daemon, and the ring that its batches arrive in. It is never reused: a daemon that was
// given up on may still write into the slots of what it owed.
class Link {
 public:
  Link(const Connection& connection, std::shared_ptr<Monitor> monitor);

  // These block, and are for the replica's thread. They throw what ended the call.
  // `on_notice` gets progress and warnings.
  Contents open(const v1::Open& open, FunctionRef<void(const v1::StreamResponse&)> on_notice);
  // False if the daemon at `address` offered a ring whose socket is out of reach.
  bool attach(const std::string& address);
  // Takes answers in, and starts their copies to the GPU.
  [[noreturn]] void receive(DeviceRing* device_ring);
  // Ends an unused stream, and returns once the daemon has its memory back.
  void abandon();

  // Fixed once attached.
  [[nodiscard]] size_t prefetch() const { return opened_.prefetch(); }
  [[nodiscard]] bool shares_memory() const { return opened_.has_ring(); }
  [[nodiscard]] int daemon_slots() const { return opened_.has_ring() ? opened_.ring().slots() : opened_.prefetch(); }
  [[nodiscard]] std::span<std::byte> ring_bytes() const { return ring_->bytes(); }

  // The rest is for one other thread, with the monitor locked.
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] size_t in_flight() const { return in_flight_.size(); }
  [[nodiscard]] size_t free_slots() const { return ring_->free_slots(); }
  [[nodiscard]] double last_asked() const { return last_asked_; }
  // For how long it has owed an answer, and how long one usually takes.
  [[nodiscard]] double seconds_silent() const;
  [[nodiscard]] double usual_seconds() const { return usual_seconds_; }
  // A stalled link should be asked for nothing, until it has answered all that it owes.
  void mark_stalled() { stalled_ = true; }
  [[nodiscard]] bool usable() const { return !ended_ && !stalled_; }

  // Needs a free slot. Unlocks while it writes.
  void fetch(const std::shared_ptr<Request>& request, double waited_seconds, Monitor::Lock& lock);
  // Tells the daemon that no more will be asked, which ends receive(). Call it unlocked.
  void finish_writing() { call_->finish_writing(); }

 private:
  bool receive_answer(const v1::StreamResponse& response, DeviceRing* device_ring);

  const std::unique_ptr<Call> call_;
  const std::shared_ptr<Monitor> monitor_;
  v1::Opened opened_;
  std::shared_ptr<HostRing> ring_;

  std::deque<std::shared_ptr<Request>> in_flight_;
  double last_asked_ = 0;
  double silent_since_ = 0;
  double usual_seconds_ = 0;
  bool stalled_ = false;
  bool ended_ = false;
};

}  // namespace patchfeed
