#pragma once

#include "emberps_v1/job.pb.h"
#include "emberps_v1/rows.pb.h"
#include "emberps_v1/status.pb.h"

// The RPCs of proto/emberps_v1/service.proto, for code that should not pay for gRPC's headers.
namespace emberps {
namespace v1 {
class CheckpointReply;
class CheckpointRequest;
class FollowReply;
class FollowRequest;
}  // namespace v1

template <class Request, class Reply>
struct Method {
  const char* name;
};

inline constexpr Method<v1::StatusRequest, v1::ServerStatus> kStatus{"Status"};
inline constexpr Method<v1::FindTableRequest, v1::TableInfo> kFindTable{"FindTable"};
inline constexpr Method<v1::ReadRequest, v1::ReadReply> kRead{"Read"};
inline constexpr Method<v1::ScanRequest, v1::ScanReply> kScan{"Scan"};
inline constexpr Method<v1::WriteRequest, v1::WriteReply> kWrite{"Write"};
inline constexpr Method<v1::JoinRequest, v1::JoinReply> kJoin{"Join"};
inline constexpr Method<v1::HeartbeatRequest, v1::HeartbeatReply> kHeartbeat{"Heartbeat"};
inline constexpr Method<v1::ShareRequest, v1::ShareReply> kShare{"Share"};
inline constexpr Method<v1::GatherRequest, v1::GatherReply> kGather{"Gather"};
inline constexpr Method<v1::LeaveRequest, v1::LeaveReply> kLeave{"Leave"};
inline constexpr Method<v1::CheckpointRequest, v1::CheckpointReply> kCheckpoint{"Checkpoint"};
inline constexpr Method<v1::FollowRequest, v1::FollowReply> kFollow{"Follow"};

}  // namespace emberps
