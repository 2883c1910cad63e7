#pragma once

#include <optional>

#include "tests/server/failover/messages.h"
#include "tests/server/failover/world.h"

namespace emberps::server::simulation {

class Driver;

// The part of a driver that follows a primary. Its heartbeats are independent of its one other open call.
class StandbyRole {
 public:
  explicit StandbyRole(Driver& driver) : driver_(driver) {}

  // Sends a reply to the run that has asked for it.
  static void Reply(World& world, int from, PeerReply reply);

  void Begin();
  // Ignores whatever answers the open call.
  void Stop();
  // Sends a heartbeat, and repeats a call that has failed.
  void Tick();
  // It has refused its primary's history.
  bool keeps_rows() const { return keeps_rows_; }

 private:
  using Want = PeerRequest::Want;

  void Call(Want want);
  void Send(Want want);
  void OnReply(const PeerReply& answer);
  void Reconcile(const PeerReply& answer);
  void CutAfter(uint64_t sequence);
  void BeginCopy();
  void Install(const Chain& copy);
  void Journal(const std::vector<Entry>& records);
  // Recovers, and then asks for the primary's lineage.
  void Rejoin();
  uint64_t serial() const;

  Driver& driver_;
  // What the open call asks for, and when to repeat it.
  Want want_ = Want::kNothing;
  Clock::time_point retry_at_;
  uint64_t calls_ = 0;
  bool keeps_rows_ = false;
};

}  // namespace emberps::server::simulation
