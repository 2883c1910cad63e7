#pragma once

#include <filesystem>
#include <stop_token>

#include "common/shard.h"
#include "emberps_v1/follow.pb.h"
#include "rpc/client.h"

namespace emberps::server {

// The server that a follower follows. One thread at a time uses it, and each call ends early when `stop` is requested.
class Source {
 public:
  // Contacts nothing yet.
  Source(const std::string& address, Connector connector, Shard shard, std::stop_token stop)
      : client_({address}, std::move(connector)), shard_(shard), stop_(std::move(stop)) {}

  // One try. FAILED_PRECONDITION if the source is of another shard.
  absl::StatusOr<v1::FollowReply> Call(const v1::FollowRequest& request);

  // Has the source write everything back, and returns the point at which a copy can begin.
  absl::StatusOr<v1::RecoveryPoint> BeginCopy();
  // Makes `folder` a state for Database::Open, which then lacks only the records after `point`.
  absl::Status Copy(const v1::RecoveryPoint& point, const std::filesystem::path& folder);

 private:
  RpcClient client_;
  const Shard shard_;
  const std::stop_token stop_;
};

}  // namespace emberps::server
