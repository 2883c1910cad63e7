#pragma once

#include <map>
#include <mutex>

#include "absl/status/statusor.h"
#include "server/job/job_state.h"

namespace emberps {

// Who may join a job. A claim that clashes with the stored job waits until each of its workers has been heard from or
// has missed three heartbeats. If none lives, a new run begins; if some do, only a silent worker's rank can be taken.
// Hold the job's lock for every call.
class Membership {
 public:
  explicit Membership(JobState& job) : job_(job) {}

  // True if the caller has become a member, and false if it was one. UNAVAILABLE while the answer is open.
  absl::StatusOr<bool> Join(const v1::JoinRequest& request, std::unique_lock<std::mutex>& lock, Deadline deadline);

  absl::Status Leave(const v1::MemberRef& ref, Deadline deadline);

 private:
  bool HasSameShape(const v1::JoinRequest& request) const;
  bool Clashes(const v1::JoinRequest& request) const;
  // The ranks that have been heard from since the claim came, or nothing while some may yet be.
  std::optional<std::vector<uint32_t>> Survey(uint64_t claimant);
  absl::Status Contest(const v1::JoinRequest& request, const std::vector<uint32_t>& living, Deadline deadline);
  absl::Status BeginRun(const v1::JoinRequest& request, Deadline deadline);
  absl::Status Seat(const v1::MemberRef& ref, Deadline deadline);

  JobState& job_;
  // When each open claim first came.
  std::map<uint64_t, Leases::Time> claims_;
};

}  // namespace emberps
