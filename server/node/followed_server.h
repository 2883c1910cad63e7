#pragma once

#include <filesystem>
#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "common/shard.h"
#include "emberps_v1/follow.pb.h"
#include "rpc/connector.h"

namespace emberps {

// Whether trying again may help.
inline bool MayPass(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// The server that a follower follows. One thread at a time uses it, and each call ends early when `stop` is requested.
class FollowedServer {
 public:
  // Contacts nothing yet.
  static absl::StatusOr<FollowedServer> At(const std::string& address, Shard shard);

  // One try. FAILED_PRECONDITION if it is of another shard.
  absl::StatusOr<v1::FollowReply> Call(const v1::FollowRequest& request, const std::stop_token& stop) const;

  // Has it write everything back, and returns the point at which a copy can begin.
  absl::StatusOr<v1::RecoveryPoint> Begin(const std::stop_token& stop) const;
  // Makes `folder` a state for Database::Open, which then lacks only the records after `point`.
  absl::Status Copy(const v1::RecoveryPoint& point, const std::filesystem::path& folder,
                    const std::stop_token& stop) const;

 private:
  FollowedServer(Connector connector, const std::string& address, Shard shard)
      : connector_(std::move(connector)), channel_(connector_.Open(address)), shard_(shard) {}

  Connector connector_;
  std::shared_ptr<grpc::Channel> channel_;
  Shard shard_;
};

}  // namespace emberps
