#include "worker/cluster.h"

#include <map>

#include "common/random_id.h"
#include "worker/notice.h"

namespace emberps {

RetryPolicy RetryPolicyOf(const CommunicatorSettings& settings) {
  return {.deadline = Milliseconds(settings.rpc_deadline), .retries = settings.rpc_retry_times};
}

absl::StatusOr<Directory> DiscoverServers(const std::vector<std::string>& listed, const Connector& connector,
                                          const CommunicatorSettings& settings, const Health& health) {
  std::map<std::string, Deadline> next_notices;
  return Discover(
      listed, connector,
      {.policy = RetryPolicyOf(settings),
       .check = [&] { return health.Check(); },
       .on_long_wait = [&](const std::string& awaited,
                           absl::string_view cause) { NoticeWait(awaited, cause, next_notices[awaited]); }});
}

Cluster::Cluster(const Directory& directory, const CommunicatorSettings& settings, Health& health)
    : client_{.id = RandomId(), .policy = RetryPolicyOf(settings), .health = health},
      servers_(std::make_shared<ServerSet>(directory, client_)) {}

std::shared_ptr<ServerSet> Cluster::servers() const {
  const MutexLock lock(mutex_);
  return servers_;
}

absl::Status Cluster::Leave(ServerSet& retired, const RetryPolicy& policy) {
  const Deadline deadline = Clock::now() + policy.deadline;
  while (!leave_mutex_.TryLockFor(std::min(Health::kCheckPeriod, policy.deadline))) {
    EMBER_RETURN_IF_ERROR(health().Check());
    if (Clock::now() >= deadline) return absl::DeadlineExceededError("the servers of a rescale have not been reached");
  }
  const TimedMutexLock leaving(leave_mutex_, std::adopt_lock);
  if (servers().get() != &retired) return absl::OkStatus();

  std::shared_ptr<ServerSet> next = std::make_shared<ServerSet>(retired.Successor().value(), client_);
  // A further rescale may retire that set too before it has been reached.
  for (absl::Status status; !(status = next->TakeOver(retired, policy)).ok();) {
    if (!IsRescaled(status)) return status;
    next = std::make_shared<ServerSet>(next->Successor().value(), client_);
  }
  Notice("the cluster has been rescaled from ", retired.size(), " to ", next->size(), " shards");
  const MutexLock lock(mutex_);
  servers_.swap(next);
  return absl::OkStatus();
}

absl::Status Cluster::Reach(ServerSet::Origins origins) {
  return Run([&](ServerSet& set) { return set.Reach(origins, retry_policy()); });
}

absl::Status Cluster::Announce() {
  return Run([&](ServerSet& set) { return set.Announce(std::nullopt, retry_policy()); });
}

absl::Status Cluster::Depart() {
  return Run([](ServerSet& set) { return set.Depart(); });
}

}  // namespace emberps
