#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/mutex.h"
#include "emberps_v1/status.pb.h"
#include "rpc/client.h"
#include "rpc/discovery.h"
#include "worker/health.h"
#include "worker/strangers.h"

namespace emberps {

class ServerSet;

// Asks for a server's status without its tables and jobs.
inline v1::StatusRequest BriefStatusRequest() {
  v1::StatusRequest request;
  request.set_brief(true);
  return request;
}

// What a worker keeps from one set of servers to the next. Thread-safe once it is connected.
struct ClientState {
  using Repair = std::function<absl::Status(ServerSet& set, size_t server)>;

  // As in RpcClient.
  const uint64_t id;
  const RetryPolicy policy;
  Health& health;
  // If it is set, calls go on with a server that has lost data, once this has run for it.
  Repair repair = nullptr;
  // It has told servers that it will send numbered requests.
  std::atomic<bool> announced = false;
  // The restore or the served checkpoint that reads ask for, and how often that has changed.
  std::atomic<uint64_t> origin = 0;
  std::atomic<uint64_t> origin_changes = 0;
};

// A worker's connections to one set of servers, a shard each. Thread-safe once it is connected.
//
// Its calls end when the worker does, tell the user of long waits, and name the server in their errors. Those errors
// reach users, who may compare or print them, so they carry no refusal's reason unless RetryPolicy::needs_reason is
// set. RESCALED is the exception, and Cluster deals with it.
class ServerSet final : public RpcClient {
 public:
  ServerSet(const Directory& directory, ClientState& client);

  // Whether the servers must belong together: none is a stranger, and all stem from the same restore or from none.
  enum class Origins { kSame, kAny };

  struct Inspection {
    std::vector<v1::ServerStatus> statuses;
    std::vector<Stranger> strangers;
  };
  // Asks every server, and checks that they are the shards 0 to N-1 in this order.
  absl::StatusOr<Inspection> Inspect(const RetryPolicy& policy);
  // Records the servers' identities, origins and limits, if the servers belong together.
  absl::Status Accept(const Inspection& inspection, Origins origins = Origins::kSame);
  // Inspect, then Accept.
  absl::Status Reach(Origins origins, const RetryPolicy& policy);

  // Reaches this set in the place of `retired`, and finds out which of this client's requests that one had applied.
  absl::Status TakeOver(ServerSet& retired, const RetryPolicy& policy);
  // Once another set has taken over: whether a server had applied a request to it, which may never have been sent.
  absl::StatusOr<bool> WasApplied(size_t server, const v1::RequestId& id) const;

  uint64_t origin() const { return client_.origin; }
  // Does nothing if the origin is no longer `from`.
  void ChangeOrigin(uint64_t from, uint64_t to);

  // Tell one server or all that this client will send numbered requests, or will send no more.
  absl::Status Announce(std::optional<size_t> server, const RetryPolicy& policy);
  absl::Status Depart();
  // Takes the servers' last accepted origins as those that this client's job runs on. Any later restore ends the job.
  void AdoptOrigins();
  // Has every server refuse these clients from now on.
  absl::Status Fence(std::span<const uint64_t> clients);

  // A fixed list as it was given, or the member in use of each of a cluster's shards.
  std::vector<std::string> addresses() { return routed() ? AddressesInUse() : listed(); }
  const RetryPolicy& retry_policy() const { return client_.policy; }
  Health& health() const { return client_.health; }
  // The smallest ServerStatus.max_write_bytes that any server has reported. It never grows, since a server may come
  // back with the smaller cache or journal that it once had.
  size_t max_write_bytes() const { return max_write_bytes_; }

 private:
  absl::Status CheckBeforeCalls() const override { return health().status(); }
  absl::Status CheckWhileWaiting() const override { return health().Check(); }
  void OnLongWait(size_t server, absl::string_view cause) override;
  absl::Status OnGiveUp(const FailedCall& call, const absl::Status& error) override;

  // Asks the server whether it has restored a checkpoint since AdoptOrigins.
  bool IsEndedByRestore(size_t server);
  // Ends the worker, or repairs the server and returns OK.
  absl::Status OnHistoryLost(const FailedCall& call, absl::string_view message);
  // For a client that has changed nothing, a history that has gone back is no loss if the servers belong together.
  absl::Status Reinspect(size_t server, RetryPolicy policy);
  absl::Status OnFormerHistoryLost(ServerSet& retired, size_t server, absl::string_view message);
  absl::Status CheckOrder(const std::vector<v1::ServerStatus>& statuses);
  std::vector<std::string> AddressesInUse();

  ClientState& client_;
  std::atomic<size_t> max_write_bytes_ = SIZE_MAX;
  // Per server. The set that takes over writes it once, before any other thread can learn that it has.
  std::vector<absl::StatusOr<v1::SettleReply>> settlements_;
  // Per server, the identity of the history that this client reads. It is 0 for a server of release 0.1.0.
  std::vector<std::atomic<uint64_t>> identities_;
  // Per server, ServerStatus.origin as it was last accepted, and as of AdoptOrigins.
  struct ServerOrigin {
    std::atomic<uint64_t> accepted = 0;
    std::atomic<uint64_t> adopted = 0;
  };
  std::vector<ServerOrigin> server_origins_;

  Mutex notice_mutex_;
  // Per server, when the user may next be told of a wait for it.
  std::vector<Deadline> next_notices_ ABSL_GUARDED_BY(notice_mutex_);
};

}  // namespace emberps
