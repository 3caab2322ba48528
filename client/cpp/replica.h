#pragma once

#include <optional>
#include <set>
#include <thread>

#include "client/endpoint.h"
#include "client/link.h"

namespace patchfeed {

// What a loader's replicas share. All that changes is under the monitor, unless it says otherwise.
struct Common {
  const Options& options;
  v1::Open open;
  std::optional<int> device;
  std::shared_ptr<Monitor> monitor = std::make_shared<Monitor>();

  // Of the first stream that opened, and fixed from then on. Every later one must agree.
  std::optional<Contents> contents;
  // The daemons that have a stream of ours, since two addresses may lead to one.
  std::set<std::string> instances;
  int links = 0;  // replicas that are up

  // For the trainer's thread to pass on.
  std::optional<v1::Progress> progress;
  double last_progress = 0;
  std::deque<std::string> warnings;
  std::set<std::string> warned_once;
  void warn(std::string message);
  // For what every replica, and every new stream, would say again.
  void warn_once(const std::string& message);

  std::mutex device_mutex;  // guards the next two until a link is open, after which they are fixed
  std::shared_ptr<DeviceSlots> device_slots;
  size_t device_prefetch = 0;
};

// Keeps a stream open at one endpoint, on a thread of its own, opening it again whenever it ends. Call its methods
// with the monitor locked, and destroy it with that unlocked.
class Replica {
 public:
  enum class State {
    kUntried,
    kDown,
    kRefused,  // for a cause that waiting will not mend, though it is tried again now and then
    kOpening,
    kUp,
  };

  Replica(Common& common, Endpoint endpoint);
  ~Replica();

  [[nodiscard]] const Endpoint& endpoint() const { return endpoint_; }
  [[nodiscard]] State state() const { return state_; }
  // What ended the last attempt, if anything. When down, a kUnavailable gives only its cause.
  [[nodiscard]] const std::optional<Error>& fault() const { return fault_; }
  // Whether the last attempt found something listening, which did not answer.
  [[nodiscard]] bool hung_up() const { return hung_up_; }
  [[nodiscard]] bool has_served() const { return first_slots_ > 0; }
  // Null unless up.
  [[nodiscard]] const std::shared_ptr<Link>& link() const { return link_; }
  // Null between attempts.
  [[nodiscard]] const std::shared_ptr<Connection>& connection() const { return connection_; }
  // No attempt follows the present one.
  void retire();

 private:
  void run();
  void attempt();
  v1::Status greet(const Connection& connection);
  bool claim(const std::string& instance);
  std::shared_ptr<Link> open_link(const Connection& connection);
  void agree(Contents contents);
  std::unique_ptr<DeviceRing> pin(const Link& link);
  void record(const std::optional<Error>& fault);

  Common& common_;
  const Endpoint endpoint_;
  State state_ = State::kUntried;
  std::optional<Error> fault_;
  std::string warned_of_;  // the last refusal, so that each retry does not repeat it
  std::shared_ptr<Connection> connection_;
  std::shared_ptr<Link> link_;
  std::string instance_;   // the one that it has claimed
  bool refusing_ = false;  // the present attempt's fault is final, whatever its code
  bool accepted_ = false;  // what hung_up() will say of the present attempt
  bool hung_up_ = false;
  int first_slots_ = 0;  // what the daemon gave its first stream
  bool retired_ = false;
  std::condition_variable retiring_;
  std::jthread thread_{[this] { run(); }};
};

}  // namespace patchfeed
