#pragma once

#include <string>

#include "emberps_v1/failover.pb.h"
#include "server/failover/protocol.h"

namespace emberps::server {

// One term, as a member that is not its primary sees it: what it reports, and whether the primary lives.
class Standby {
 public:
  using State = v1::ReplicateRequest::State;

  // Follows the primary of `record`, if that has one that may still run.
  Standby(const v1::ShardRecord& record, uint64_t id, Clock::time_point now);

  uint64_t term() const { return term_; }
  uint64_t primary_run() const { return primary_run_; }
  // Empty if there is nobody to follow.
  const std::string& address() const { return address_; }
  State state() const { return state_; }

  // Takes up a changed record of this term.
  void OnRecord(const v1::ShardRecord& record);
  void Tick(Clock::duration elapsed) { silence_ += elapsed; }

  v1::ReplicateRequest MakeReport() const;
  // Returns false for a reply of another primary, which changes nothing.
  bool OnReply(const v1::ReplicateReply& reply);
  // The primary's address has refused a connection, or is no longer that primary's.
  void OnRefused() { refused_ = true; }

  // Stops streaming and takes `state`, since its log is no longer known to be a prefix of the primary's.
  void Leave(State state);
  // Its log is a prefix of the primary's history that ends in `epoch`.
  void BeginStreaming(uint64_t epoch, uint64_t journaled);
  void OnJournaled(uint64_t journaled) { journaled_ = std::max(journaled_, journaled); }

  // While it is streaming: every member in sync has the records up to this one. Otherwise 0.
  uint64_t replicated() const { return replicated_; }
  uint64_t lag_records() const { return appended_ - std::min(appended_, journaled_); }
  // Whether the primary has answered within a lease's length.
  bool hears_primary() const { return lease_ != 0 && !refused_ && silence_ <= kLease; }
  // Whether the record is worth reading often, since it may be about to change.
  bool expects_change() const { return refused_ || silence_ > kLease || successor_ != 0; }
  // Only a member that could take calls at once is `eager`, and believes a refused connection.
  bool SuspectsPrimary(bool eager, Clock::time_point now) const;
  // The primary has resigned in its favour.
  bool is_successor() const { return successor_ == id_; }
  bool primary_stays() const { return is_successor() && stays_; }

 private:
  const uint64_t id_;
  const uint64_t term_;
  const uint64_t primary_run_;
  // The winner of a term may hear of it after the others, and refuses them until then.
  const Clock::time_point grace_end_;
  std::string address_;

  State state_ = v1::ReplicateRequest::JOINING;
  uint64_t epoch_ = 0;
  uint64_t journaled_ = 0;

  int64_t lease_ = 0;
  uint64_t appended_ = 0;
  uint64_t replicated_ = 0;
  uint64_t successor_ = 0;
  bool stays_ = false;
  Clock::duration silence_{};
  bool refused_ = false;
};

}  // namespace emberps::server
