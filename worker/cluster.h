#pragma once

#include <memory>
#include <optional>

#include "common/refusal.h"
#include "config/communicator_settings.h"
#include "rpc/calls.h"
#include "worker/server_set.h"

namespace emberps {

// The deadline and the number of retries that the settings give a call.
RetryPolicy RetryPolicyOf(const CommunicatorSettings& settings);

// Discover, with a worker's deadlines, notices and interruptions.
absl::StatusOr<Directory> DiscoverServers(const std::vector<std::string>& listed, const Connector& connector,
                                          const CommunicatorSettings& settings, const Health& health);

// A worker's view of the servers, which a rescale moves from one set to another. Thread-safe once it is connected.
class Cluster {
 public:
  Cluster(const Directory& directory, const CommunicatorSettings& settings, Health& health);

  // The set that this client last knew to be current.
  std::shared_ptr<ServerSet> servers() const;

  // Returns what `operation` does, given the current ServerSet. If a rescale cuts it short, it runs again on the new
  // set, so doing all or part of it twice must be harmless. RowWriter is for changes to rows.
  template <class Operation>
  auto Run(const RetryPolicy& policy, Operation operation) -> std::invoke_result_t<Operation, ServerSet&> {
    while (true) {
      const std::shared_ptr<ServerSet> set = servers();
      auto result = operation(*set);
      if (!IsRescaled(StatusOf(result))) return result;
      EMBER_RETURN_IF_ERROR(Leave(*set, policy));
    }
  }
  template <class Operation>
  auto Run(Operation operation) {
    return Run(retry_policy(), std::move(operation));
  }

  // Sends one request to shard 0 through Run, so repeating it must be harmless.
  template <class Request, class Reply>
  absl::StatusOr<Reply> CallShardZero(Method<Request, Reply> method, const Request& request) {
    return Run([&](ServerSet& set) { return CallOne(set, 0, method, request, set.retry_policy()); });
  }

  // After a call to `retired` has failed with RESCALED: reaches the new set, unless another thread has. From then on
  // retired.WasApplied answers.
  absl::Status Leave(ServerSet& retired, const RetryPolicy& policy);

  // These are as in ServerSet, on the current one.
  absl::Status Reach(ServerSet::Origins origins = ServerSet::Origins::kSame);
  absl::Status Announce();
  absl::Status Depart();

  // As in ClientState. Set it before any call.
  void AllowDataLoss(ClientState::Repair repair) { client_.repair = std::move(repair); }

  uint64_t id() const { return client_.id; }
  uint64_t origin() const { return client_.origin; }
  uint64_t origin_changes() const { return client_.origin_changes; }
  const RetryPolicy& retry_policy() const { return client_.policy; }
  Health& health() const { return client_.health; }

 private:
  static const absl::Status& StatusOf(const absl::Status& status) { return status; }
  template <class T>
  static const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
    return result.status();
  }

  ClientState client_;
  // Held while a new set is reached.
  TimedMutex leave_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  mutable Mutex mutex_;
  std::shared_ptr<ServerSet> servers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace emberps
