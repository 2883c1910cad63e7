#pragma once

#include "emberps_v1/follow.pb.h"
#include "server/database/database.h"

namespace emberps::server {

// Answers a follower's call with the point that a copy begins at, a page of rows, or the next records. It waits for
// write-back or for records no longer than until the deadline. Thread-safe.
absl::Status SendToFollower(Database& database, const v1::FollowRequest& request, v1::FollowReply& reply,
                            Deadline deadline);

}  // namespace emberps::server
