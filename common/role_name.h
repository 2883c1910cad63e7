#pragma once

#include "emberps_v1/status.pb.h"

namespace emberps {

// A server's role, as ps_ctl status and the metrics name it. A primary trains, as a lone server does.
inline const char* RoleName(const v1::ServerStatus& status) {
  if (status.has_member() && status.member().role() != v1::MemberStatus::PRIMARY) {
    return status.member().role() == v1::MemberStatus::SPARE ? "spare" : "standby";
  }
  return status.has_follower() ? "following" : status.has_serving() ? "serving" : "training";
}

}  // namespace emberps
