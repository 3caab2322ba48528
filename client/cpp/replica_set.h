#pragma once

#include <list>

#include "client/replica.h"

namespace patchfeed {

// The replicas behind a loader's address, or its one private daemon, and the judgement of when waiting for them is
// no use. Its methods are for the trainer's thread, with the monitor locked; destroy it with that unlocked.
class ReplicaSet {
 public:
  explicit ReplicaSet(Common& common);
  ~ReplicaSet();

  [[nodiscard]] const std::list<Replica>& all() const { return replicas_; }

  // Whether the loader may start: a replica is up, and the others have had a moment to disagree with it. Throws if
  // any has refused, or as require_reachable() does.
  bool opened();
  // For a thread that waits. Throws unless a replica is up or on its way, or one that is down may yet return within
  // connect_timeout.
  void require_reachable();
  // A batch has come, so an outage is over. A daemon that merely opens and dies again does not end one.
  void served() { outage_began_ = silence_began_ = std::nullopt; }

 private:
  [[nodiscard]] const Replica* find(Replica::State state) const;
  [[nodiscard]] const Error* find_fault(ErrorCode code) const;
  [[nodiscard]] std::string causes() const;
  void warn_if_silent();
  void follow_addresses();
  void update(const std::string& address, const std::vector<Endpoint>& endpoints, std::list<Replica>& dropped);

  Common& common_;
  std::list<Replica> replicas_;
  bool resolved_ = false;  // every address has been looked up once
  std::string lookup_fault_;
  bool closing_ = false;
  std::condition_variable closed_;

  bool running_ = false;
  bool warned_ = false;
  std::optional<double> first_up_;
  std::optional<double> outage_began_;
  std::optional<double> silence_began_;
  std::jthread resolver_;
};

}  // namespace patchfeed
