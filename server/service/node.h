#pragma once

#include <memory>
#include <optional>

#include "server/checkpoint/checkpoint_handler.h"
#include "server/member/cluster_member.h"
#include "server/replication/follower.h"
#include "server/serving/served_models.h"

namespace emberps::server {

// A server without its network: a replica in the role that the options give it, and the parts that the role needs. The
// calls are the RPCs that every role answers, and wait no longer than until their deadline. Thread-safe.
class Node {
 public:
  // Claims the data directory, and returns when there is something to answer from. Under --etcd it needs `member`,
  // all but its end_operations, and returns when it is registered.
  static absl::StatusOr<std::unique_ptr<Node>> Open(const ServerOptions& options,
                                                    std::optional<ClusterMember::Options> member = std::nullopt);
  ~Node();

  Replica& replica() { return replica_; }
  // Null without --etcd. Reads and changes need its admission. The calls for followers and checkpoints ask for it.
  ClusterMember* member() { return member_.get(); }

  // Everything but the traffic. A brief status leaves out the tables and the jobs.
  absl::Status Describe(bool brief, v1::ServerStatus& status);
  absl::Status FindTable(const v1::FindTableRequest& request, v1::TableInfo& reply, Deadline deadline);
  // `reserve` hears how much memory the read will take, and may refuse it.
  absl::Status Read(const v1::ReadRequest& request, v1::ReadReply& reply,
                    absl::FunctionRef<absl::Status(size_t bytes)> reserve);
  absl::Status Scan(const v1::ScanRequest& request, v1::ScanReply& reply, Deadline deadline);
  absl::Status ServeFollower(const v1::FollowRequest& request, v1::FollowReply& reply, Deadline deadline);
  absl::Status Checkpoint(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);

  // Writes everything back. No call may be running, and none may follow.
  absl::Status Close();

 private:
  // What reads are answered from. It stays in place for as long as `ledger` is held.
  struct View {
    std::shared_ptr<const Ledger> ledger;
    RowCache& cache;
    const RowStore& store;
    // Null for a served checkpoint, which is wholly in its store.
    Flusher* flusher;
  };

  Node(const ServerOptions& options, DataDir data_dir) : replica_(options, std::move(data_dir)) {}

  absl::Status Start();
  absl::Status Join(ClusterMember::Options options);
  absl::Status CheckpointAsMember(const v1::CheckpointRequest& request, v1::CheckpointReply& reply, Deadline deadline);
  absl::StatusOr<View> ViewOf(uint64_t origin);

  Replica replica_;
  std::unique_ptr<ClusterMember> member_;
  std::optional<CheckpointHandler> checkpoints_;
  std::optional<Follower> follower_;
  // Under --serve, this takes the place of the replica's database.
  std::unique_ptr<ServedModels> models_;
};

}  // namespace emberps::server
