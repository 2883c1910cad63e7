#pragma once

#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/failover/primary.h"
#include "server/failover/record_tracker.h"
#include "server/failover/rescale.h"
#include "server/failover/standby.h"

namespace emberps::server {

// One run of one member of a shard, as a state machine. Not thread-safe.
//
// Its driver has four duties, which may interleave freely:
//  - It calls Tick every kHeartbeatPeriod, or more often.
//  - It sends each request of NextEtcdRequest, one at a time, and gives the outcome to OnEtcdReply.
//  - It sends a report every kHeartbeatPeriod, and gives the reports that it receives to OnReport.
//  - It brings the log in line with the assignment.
// After every call, and before the next, the log takes up replication_limit(). state() is stored before a request goes
// to etcd with another id or count of starts, and before the log is changed for the member's first term.
//
// Under fsync a member stays trusted after a power loss, and may lead again without its unsynced records. So the driver
// caps at its own last synced record the log's watermark, RecordAcknowledged, and the `replicated` of each reply.
class Member {
 public:
  struct Options {
    uint64_t run;
    std::string address;
    uint32_t min_copies;
    // Never returns 0, nor the same number twice.
    std::function<uint64_t()> random_id;
    Rule omitted = Rule::kNone;
    // Of its set of servers.
    uint32_t num_shards = 1;
  };
  // `stored` is empty at a directory's first start. A directory that is `distrusted` may have lost data since.
  Member(Options options, v1::MemberState stored, bool distrusted, const LogState& log, Clock::time_point now);

  const v1::MemberState& state() const { return state_; }
  const v1::ShardRecord& record() const { return etcd_.record(); }
  // Whether the record lists this run.
  bool registered() const;
  // A later set of servers has taken the record, so it never will.
  bool displaced() const { return state_.term() != 0 && record().set() > state_.set(); }
  const Placement& placement() const { return placement_; }
  // As in ShardRecord.Member.
  bool HoldsData() const;
  // As of the last call that was given one.
  const LogState& log() const { return log_; }

  // `log` is as of the call, here and below.
  void Tick(const LogState& log, Clock::time_point now);
  // What the records of the other shards say. A member takes no term before it has been told.
  struct Surroundings {
    v1::ClusterRecord cluster;
    // Another shard of its set has data from before its record.
    bool has_older_data = false;
  };
  void OnSurroundings(Surroundings surroundings, Clock::time_point now);

  // Without a value it is a read, which may be stale. With one, it is a compare-and-swap that expects record().
  struct EtcdRequest {
    std::optional<v1::ShardRecord> value;
  };
  std::optional<EtcdRequest> NextEtcdRequest(const LogState& log, Clock::time_point now);
  // Takes the record as etcd has answered with it. After an error, a swap may have happened or may still happen.
  void OnEtcdReply(const absl::StatusOr<v1::ShardRecord>& reply, Clock::time_point now);

  // What the log should do. The calls that take a `serial` do nothing once a later assignment has replaced that one.
  struct Assignment {
    enum class Kind {
      // Take no changes, and call OnIdle.
      kIdle,
      // Recover, begin an epoch, and call OnStarted.
      kLead,
      // Ask the primary for its lineage, and call Reconcile. Cut the journal or copy, after OnPreparing. Then call
      // OnStreaming, and append the records of the replies that OnReply accepts.
      kFollow,
      // Remove the log and the store, and call OnDiscarded.
      kDiscard,
    };
    uint64_t serial = 0;
    Kind kind = Kind::kIdle;
    // For kFollow.
    std::string primary;
    // For kLead: the history takes these, if it has no identity or fewer rewinds.
    uint64_t identity = 0;
    uint32_t rewinds = 0;
    // For kLead: the shard has had no primary with this history, so the flags that make tables apply.
    bool first = false;
    // For kLead: the history is marked as pristine once those are made.
    bool pristine = false;
    // For kLead: first replace the log with a copy of the old shards, and then import their changes.
    bool imports = false;
  };
  const Assignment& assignment() const { return assignment_; }
  void OnIdle(uint64_t serial, uint64_t last);
  // The member is a new spare again.
  void OnDiscarded(uint64_t serial, Clock::time_point now);
  void OnStarted(uint64_t serial, const v1::Position& last);
  // As FindCommonRecord. The member has joined the term if it succeeds.
  absl::StatusOr<std::optional<uint64_t>> Reconcile(uint64_t serial, const v1::Lineage& lineage, uint64_t origin,
                                                    const v1::ReplicateReply& reply);
  void OnPreparing(uint64_t serial);
  // `epoch` is that of the reply that it has reconciled with.
  void OnStreaming(uint64_t serial, uint64_t epoch, uint64_t journaled);
  // Under fsync, only records that are synced count.
  void OnJournaled(uint64_t serial, uint64_t journaled);
  // It cannot follow for now. The driver begins the same assignment again later.
  void OnUnfit(uint64_t serial, absl::string_view cause);

  // For the assignment's primary. There is none while the member must not acknowledge.
  std::optional<v1::ReplicateRequest> MakeReport() const;
  // Returns whether the reply's records may be appended, if they are for the present assignment.
  bool OnReply(const v1::ReplicateReply& reply, Clock::time_point now);
  // No primary listens where `report` was sent.
  void OnRefused(const v1::ReplicateRequest& report);
  // Fills in all of the reply but its lineage and records, or refuses with NOT_PRIMARY.
  absl::Status OnReport(const v1::ReplicateRequest& report, uint64_t appended, Clock::time_point now,
                        v1::ReplicateReply& reply);

  // The log's `replicated` watermark follows its `appended` one up to this record, and never goes back.
  uint64_t replication_limit() const;
  // A record that every member in sync is known to have, or 0. RecordAcknowledged takes the log's milestone for it.
  uint64_t replicated() const;
  void RecordAcknowledged(const v1::Milestone& milestone) { *state_.mutable_acknowledged() = milestone; }

  // These two are NOT_PRIMARY or RESCALED, or UNAVAILABLE for a primary that must wait. A call must pass the first
  // before it looks at the log or the rows. A change must pass the second too, and again when it has been replicated.
  absl::Status CheckLease(Clock::time_point now) const;
  absl::Status CheckCopies() const;
  bool leads() const { return primary_ && primary_->phase() <= Primary::Phase::kActive; }
  // It leads, and its standbys have yet to take its epoch.
  bool establishing() const { return leads() && !primary_->established(); }
  // After CheckLease: the log is about to be replaced by a restored one. OnStarted follows, whatever the outcome.
  void OnRestoring() { primary_->OnRestoring(); }

  // The actions of AdministerRequest.
  absl::Status HandOver(uint64_t term, Clock::time_point now);
  absl::Status Promote(uint64_t term, Clock::time_point now);
  // The server is about to stop. It hands over or asks to be removed, and takes no further term.
  void Leave(Clock::time_point now);
  // The same for as long as its log is `broken`, which a fresh copy may mend. A primary keeps trying to hand over.
  void OnHealth(bool broken, Clock::time_point now);
  // Whether nobody would have to wait for it to be missed.
  bool has_left() const;

  void Describe(v1::MemberStatus& status, Clock::time_point now) const;
  // The term that it takes calls in, or 0.
  uint64_t active_term() const;

 private:
  // Whether etcd has lost terms that this member has been in.
  bool IsAheadOfRecord() const { return HoldsData() && state_.term() > record().term(); }
  // Its set has a use for it, and the record is that set's, unless etcd has lost it.
  bool TakesPart() const;
  void JoinTerm(uint64_t term);
  bool IsLeaving() const { return stopping_ || broken_; }
  void TryToHandOver(Clock::time_point now);
  bool IsTrusted() const;
  bool IsNamedPrimary() const;
  // Whether a shard that no client has changed would hide data that exists elsewhere.
  bool MustYield() const;
  RecordTracker::Pace PollingPace(Clock::time_point now) const;
  std::string ExplainIdleness() const;

  void OnRecordChanged(Clock::time_point now);
  void UpdateRole(Clock::time_point now);
  // Leaves a member that has no part in its shard's record with nothing to do. Returns whether it has none.
  bool StandAside();
  // Whether the shard of an incoming set needs an import: it has nothing that a switch could still take.
  bool LacksSeal() const;
  void BecomePrimary();
  void Follow(Clock::time_point now);
  void Assign(Assignment::Kind kind);
  Standby* Following(uint64_t serial);

  // These edit a copy of the record, and say whether they have.
  bool Register(v1::ShardRecord& next) const;
  bool Revise(v1::ShardRecord& next);
  bool Campaign(v1::ShardRecord& next, Clock::time_point now) const;
  bool MayFound() const;
  bool MayTakeOver(Clock::time_point now) const;
  void TakeTerm(v1::ShardRecord& next) const;
  void TakeTermAlone(v1::ShardRecord& next) const;

  const Options options_;
  v1::MemberState state_;
  // The state takes it only once the record has been seen, or an older copy could catch up by starting often.
  const uint64_t starts_;
  // A record has listed this run. Until then it acknowledges nothing, since nothing would show up an older copy.
  bool announced_ = false;
  LogState log_;
  Surroundings surroundings_;
  Placement placement_;
  Clock::time_point last_tick_;
  RecordTracker etcd_;

  // At most one of these two.
  std::optional<Primary> primary_;
  std::optional<Standby> standby_;
  Assignment assignment_;
  uint64_t led_term_ = 0;
  uint64_t promotions_ = 0;
  std::string error_;

  // Rule 3: it acknowledges nothing while a swap may be taking a term for it.
  bool fenced_ = false;
  // The end of the last lease that it has granted.
  Clock::time_point granted_until_;
  // An operator's requests hold until these times.
  Clock::time_point hand_over_until_ = Clock::time_point::min();
  Clock::time_point promote_until_ = Clock::time_point::min();
  bool stopping_ = false;
  bool broken_ = false;
};

}  // namespace emberps::server
