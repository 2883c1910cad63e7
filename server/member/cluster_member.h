#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "rpc/connector.h"
#include "server/database/leadership.h"
#include "server/member/catch_up_pacer.h"
#include "server/member/etcd_sync.h"
#include "server/member/local_state.h"
#include "server/member/rescale_driver.h"
#include "server/replication/sender.h"
#include "server/rescale/digest.h"

namespace emberps::server {

// A replica as a member of a cluster under etcd. It drives the protocol of server/failover/, gives the replica the
// roles that the protocol assigns, and tells the server's calls when they may go on. Thread-safe.
class ClusterMember final : public Leadership {
 public:
  struct Options {
    // Random, and new at each start.
    uint64_t run;
    // For the other members.
    Connector connector;
    // Ends the primary's long operations when it resigns.
    std::function<void()> end_operations;
    // The replica has failed for good, and the server should stop.
    std::function<void()> on_failure;
  };

  // `replica` is starting, and its options have a cluster with an address. It contacts nothing yet.
  static absl::StatusOr<std::unique_ptr<ClusterMember>> Open(Replica& replica, Options options);
  ~ClusterMember();

  // Returns when the member is registered in etcd, however long that takes.
  absl::Status Start();
  // Before the server stops taking calls: hands over, or asks to be removed. It waits for that a few seconds at most.
  void Leave();
  // From now on it calls none of its options' functions by itself.
  void EndAssignments();
  // Ends the threads, and closes the replica. No call may be running, and none may follow.
  absl::Status Close();

  // A call's permission to use the primary's database.
  struct Admission {
    uint64_t generation;
    bool changes;
  };
  // These give NOT_PRIMARY or RESCALED, or UNAVAILABLE with what they were still waiting for at the deadline.
  absl::StatusOr<Admission> Admit(bool changes, Deadline deadline);
  // For a follower or a new shard, which must get the records of a paused shard too.
  absl::Status AdmitFollower(Deadline deadline) const;
  // Runs `done` when a call may acknowledge the records up to `sequence`, now or on another thread.
  void WhenReplicated(Admission admission, uint64_t sequence, Deadline deadline, SharedMember::Done done);
  // Whether the standbys are copying a restored state, which ends within about a minute.
  bool restoring() const;
  // Whether it is the primary, even one that must wait.
  absl::Status CheckLeads() const;

  absl::Status CheckLease() override;
  absl::Status Restore(absl::FunctionRef<absl::Status()> replace) override;

  // The RPCs.
  void Locate(v1::LocateReply& reply) const;
  absl::Status Administer(const v1::AdministerRequest& request, v1::AdministerReply& reply);
  // The steps of Follow that only a new shard takes, once the position has been checked.
  absl::Status ServeImport(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline);
  // Runs `done` when the reply is complete. A standby that has every record is answered when there is another.
  void Replicate(const v1::ReplicateRequest& request, StandbyReply& reply, SharedMember::Done done);
  void Describe(v1::ServerStatus& status);
  // Whether it is a primary, a spare, retired, or a standby that could take over.
  bool ready() const;

 private:
  ClusterMember(Replica& replica, Options options, LocalState state);

  absl::Status Load();
  BackgroundTask::Pause Tick();
  BackgroundTask::Pause StoreState();
  // Stores the term that the member has joined. Only its first must be on the disk before it goes on.
  absl::Status OnJoined();

  void RunAssignments();
  absl::Status BecomePrimary(const Member::Assignment& assignment);
  // Leads a new shard of a rescale, until the switch or the assignment's end. A failed import cancels the rescale.
  absl::Status LeadImport(const Member::Assignment& assignment, const std::stop_token& stop);
  void Locate(const ClusterMap& map, v1::LocateReply& reply) const;
  absl::Status Discard(uint64_t serial);
  absl::Status PrepareRestoredCopy();
  void Pace(const CatchUpPacer& pacer, Deadline deadline);
  // Fills in all of a reply but its records. Returns the generation that it speaks of.
  absl::StatusOr<uint64_t> TakeReport(const v1::ReplicateRequest& request, v1::ReplicateReply& reply);

  Replica& replica_;
  const Options options_;
  MemberFile file_;
  // Only `assignments_` uses these two.
  LocalState state_;
  bool joined_ = false;
  std::optional<SharedMember> member_;
  std::optional<EtcdSync> etcd_;
  std::optional<RescaleDriver> rescale_;
  DigestServer digests_{replica_};
  CatchUpPacer standby_pacer_{Milliseconds(250)};
  // A new shard may have many sources, and less memory than each.
  CatchUpPacer import_pacer_{Milliseconds(1000)};

  // Rises whenever the log may become another one than a call was admitted to.
  std::atomic<uint64_t> generation_ = 0;
  // Held while the replica changes its role. A restore holds it too, and gives up if it must wait.
  Mutex role_mutex_;
  std::atomic<Deadline> restoring_until_{};
  std::atomic<uint64_t> full_copies_ = 0;
  std::atomic<bool> closing_ = false;

  std::optional<BackgroundTask> ticker_;
  std::optional<BackgroundTask> storer_;
  std::thread assignments_;
};

}  // namespace emberps::server
