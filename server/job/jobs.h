#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "emberps_v1/job.pb.h"
#include "server/job/leases.h"
#include "server/table/database.h"

namespace emberps {

// The jobs that use this server, by name. The calls are those of proto/emberps_v1/job.proto, and wait for other workers
// no longer than until their deadline. Thread-safe.
class Jobs {
 public:
  explicit Jobs(Database& database);
  ~Jobs();

  absl::Status Join(const v1::JoinRequest& request, v1::JoinReply& reply, Deadline deadline);
  void Heartbeat(const v1::HeartbeatRequest& request) { leases_.Renew(request.client()); }
  // Takes the request's blocks.
  absl::Status Share(v1::ShareRequest& request, v1::ShareReply& reply, Deadline deadline);
  absl::Status Gather(const v1::GatherRequest& request, v1::GatherReply& reply, Deadline deadline);
  absl::Status Leave(const v1::LeaveRequest& request, Deadline deadline);

  void Describe(v1::ServerStatus& status);

 private:
  struct Job;

  // A job that is not there comes back empty, and is kept only if `keep` is set.
  absl::StatusOr<std::shared_ptr<Job>> Find(const std::string& name, bool keep, Deadline deadline);
  absl::Status ForgetAnIdleJob(Deadline deadline);
  // So that jobs which died in mid-step do not pile their gradients up. A worker that does return sends its share
  // again.
  void DropSharesOfDeadJobs();

  Database& database_;
  Leases leases_;
  // Taken before a job's own lock.
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Job>> jobs_;
};

}  // namespace emberps
