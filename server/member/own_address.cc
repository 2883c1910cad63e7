#include "server/member/own_address.h"

#include "common/refusal.h"
#include "emberps_v1/failover.pb.h"
#include "rpc/calls.h"

namespace emberps::server {

absl::Status CheckOwnAddress(const std::string& address, const Connector& connector, uint64_t run) {
  RpcClient client({address}, connector);
  v1::ReplicateRequest probe;
  probe.set_primary_run(run);
  const RetryPolicy policy{.deadline = std::chrono::seconds(12), .try_timeout = std::chrono::seconds(3)};
  const absl::Status status = CallOne(client, 0, kReplicate, probe, policy).status();
  if (status.ok()) return absl::OkStatus();
  const bool is_another = ReasonOf(status) == v1::Refusal::NOT_PRIMARY || absl::IsUnimplemented(status);
  return absl::FailedPreconditionError(
      absl::StrCat("the other servers could not reach this one at ", address,
                   " (--advertise): ", is_another ? "another server answers there" : status.message()));
}

}  // namespace emberps::server
