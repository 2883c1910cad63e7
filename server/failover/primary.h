#pragma once

#include <map>
#include <optional>

#include "emberps_v1/failover.pb.h"
#include "server/failover/protocol.h"

namespace emberps::server {

// One term, as its primary runs it: whom it waits for, what they have, the leases that they have granted, and a
// handover. Wherever it is given, `appended` is the log's last record at the time of the call.
class Primary {
 public:
  enum class Phase {
    kStarting,  // Its log is being recovered or restored.
    kActive,
    kDraining,  // It takes no more calls, and lets a standby catch up.
    kResigned,  // It has named a successor.
  };

  // `record` names it as the primary.
  Primary(const v1::ShardRecord& record, Rule omitted);

  uint64_t term() const { return term_; }
  Phase phase() const { return phase_; }

  // Takes up a changed record of this term. No swap that was proposed before can succeed any more.
  void OnRecord(const v1::ShardRecord& record);
  // Makes a copy of the record say what it should, and returns whether that changed it. The result must be proposed.
  bool Revise(v1::ShardRecord& record);
  void Tick(Clock::duration elapsed, uint64_t appended);
  void OnReport(const v1::ReplicateRequest& report, uint64_t appended, Clock::time_point now,
                v1::ReplicateReply& reply);

  // The log has a new epoch, and ends at `last`.
  void OnStarted(const v1::Position& last);
  // The log is about to be replaced by a restored one, which the standbys must copy. OnStarted follows.
  void OnRestoring();

  // Every member that it waits for has the records up to this one. With none to wait for, it is UINT64_MAX.
  uint64_t replication_limit() const;
  // The highest record that it has seen within that limit.
  uint64_t replicated() const { return replicated_; }
  // Whether they all have its epoch.
  bool established() const { return epoch_ != 0 && replicated_ >= first_record_; }
  // No other member takes a term before this time.
  Clock::time_point lease_end() const;
  // The members that are recorded as in sync, itself included.
  uint32_t copies() const;

  bool CanHandOver() const { return phase_ == Phase::kActive && established() && BestSuccessor() != 0; }
  // Begins a handover. If it `stays`, the successor keeps it in sync.
  void Drain(bool stays);
  // Nothing is appended after `last`.
  void OnDrained(uint64_t last);
  // The successor has had its time, and has not taken a term.
  bool HandoverHasFailed() const { return phase_ >= Phase::kDraining && handing_over_for_ > kSuspicion; }

 private:
  struct Peer {
    // Rule 2: a member is waited for before it is recorded, and for as long as it may be.
    bool wanted = false;
    bool proposed = false;
    bool recorded = false;
    // While it is being added: it has every acknowledged change once it has this record.
    std::optional<uint64_t> goal;
    bool caught_up = false;

    bool streaming = false;
    uint64_t journaled = 0;
    Clock::time_point lease_end = Clock::time_point::min();
    Clock::duration silence{};
    // While it is wanted: for how long it has lacked records and taken none.
    Clock::duration stall{};
    // While it is not: the log's end of some time ago, which shows how far it lags.
    std::optional<uint64_t> mark;
    Clock::duration mark_age{};
  };

  bool Awaits(const Peer& peer) const;
  void OnProgress(Peer& peer, uint64_t journaled, uint64_t appended);
  static void Dismiss(Peer& peer);
  uint64_t BestSuccessor() const;
  void Advance(uint64_t appended);

  const uint64_t id_;
  const uint64_t run_;
  const uint64_t term_;
  const Rule omitted_;
  Phase phase_ = Phase::kStarting;
  // By id: the other members of the record.
  std::map<uint64_t, Peer> peers_;
  uint64_t record_version_ = 0;

  uint64_t epoch_ = 0;
  uint64_t first_record_ = 0;
  uint64_t replicated_ = 0;
  // Rule 8: from a restore until the standbys have copied it, they are waited for although they take no records.
  bool restoring_ = false;

  Clock::duration handing_over_for_{};
  std::optional<uint64_t> last_record_;
  uint64_t successor_ = 0;
  bool stays_ = false;
};

}  // namespace emberps::server
