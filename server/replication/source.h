#pragma once

#include <stop_token>

#include "common/shard.h"
#include "emberps_v1/follow.pb.h"
#include "rpc/client.h"
#include "rpc/discovery.h"

namespace emberps::server {

// The server that a follower follows, or that a standby or a new shard copies. A call ends early when `stop` is
// requested, and is FAILED_PRECONDITION if the source is of another shard. Thread-safe.
class Source {
 public:
  enum class Kind {
    // The address is a server, or any servers of a cluster under etcd. Then the source is the shard's current primary.
    kFollowed,
    // The address is the primary of this server's own shard, in one term.
    kOwnPrimary,
    // It is an old shard of a rescale, and this server a new one.
    kRescaled,
  };
  // Contacts nothing yet.
  Source(std::string address, Connector connector, Shard shard, Kind kind = Kind::kFollowed)
      : address_(std::move(address)), connector_(std::move(connector)), shard_(shard), kind_(kind) {}

  // For kRescaled. `directory` leads to the old shard alone.
  Source(Directory directory, Shard heir);

  Shard shard() const { return shard_; }
  // The hashes of the rows that it gives.
  HashRange range() const { return range_; }

  absl::StatusOr<v1::FollowReply> Try(v1::FollowRequest request, const std::stop_token& stop);
  // Retries for minutes, so that a source that is busy or restarting does not cost a whole copy.
  absl::StatusOr<v1::FollowReply> Call(v1::FollowRequest request, const std::stop_token& stop);

  // Has the source write back the records up to `as_of`, or all if that is 0. The reply has its recovery point.
  absl::StatusOr<v1::FollowReply> Begin(uint64_t as_of, const std::stop_token& stop);

 private:
  void Sign(v1::FollowRequest& request) const;
  absl::StatusOr<std::shared_ptr<RpcClient>> Client(const std::stop_token& stop);
  absl::StatusOr<v1::FollowReply> Check(const RpcClient& client, absl::StatusOr<v1::FollowReply> reply);

  const std::string address_;
  const Connector connector_;
  const Shard shard_;
  const Kind kind_;
  const HashRange range_ = shard_.range();
  Mutex mutex_;
  std::shared_ptr<RpcClient> client_ ABSL_GUARDED_BY(mutex_);
  // Whether the servers have said if they are a cluster.
  bool discovered_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace emberps::server
