#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/transport.h"
#include "emberps_v1/job.pb.h"
#include "emberps_v1/stored.pb.h"
#include "server/job/leases.h"
#include "server/table/database.h"

namespace emberps {

// One job's journaled state and its workers' leases. Hold `mutex` for every call.
class JobState {
 public:
  // The leases of the stored members start now.
  JobState(Database& database, Leases& leases, v1::StoredJob stored);
  ~JobState();

  const v1::StoredJob& stored() const { return stored_; }
  Database& database() const { return database_; }
  bool exists() const { return stored_.has_definition(); }
  bool is_sync() const { return stored_.definition().mode() == "sync"; }
  uint32_t world_size() const { return stored_.definition().world_size(); }
  Milliseconds lease() const { return Milliseconds(stored_.definition().lease_ms()); }
  // A living worker is heard from within this time.
  Milliseconds three_heartbeats() const { return 3 * HeartbeatPeriod(lease()); }
  // For messages.
  std::string title() const;

  // Null if nobody has joined as that rank.
  const v1::StoredMember* member(uint32_t rank) const;
  Leases::Time now() const { return leases_.Now(); }
  bool HeardSince(const v1::StoredMember& member, Leases::Time since) const;
  bool HasLapsed(const v1::StoredMember& member) const;
  // Whether those who wait for this member may give it up. A server that was cut off finds every lease lapsed,
  // so it first listens for a while.
  bool IsGivenUp(const v1::StoredMember& member) const;
  bool IsAtBarrier(const v1::StoredMember& member) const { return member.round() > stored_.barrier().round(); }
  // Those that have joined, and have neither left nor lapsed.
  std::vector<uint32_t> LiveRanks() const;

  // Whether the caller holds its rank in this run, and the job has not failed.
  absl::Status CheckMember(const v1::MemberRef& ref) const;

  // Journals `record`, whose `job` is a change to this job, applies it here, and wakes the waiters.
  absl::Status Commit(v1::Record& record, Deadline deadline);
  absl::Status CommitMember(uint32_t rank, const v1::StoredMember& member, Deadline deadline);
  // Ends the job for all its workers. Returns the error that they will get.
  absl::Status Fail(const std::string& reason, Deadline deadline);
  absl::Status FailForLapsed(const std::string& what, const std::vector<uint32_t>& ranks, Deadline deadline);
  // Forgets the job.
  absl::Status End(Deadline deadline);
  // One that holds every change to the job.
  const v1::Position& position() const { return position_; }

  std::mutex mutex;
  std::condition_variable changed;

 private:
  Database& database_;
  Leases& leases_;
  v1::StoredJob stored_;
  v1::Position position_;
};

}  // namespace emberps
