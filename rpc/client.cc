#include "rpc/client.h"

#include <numeric>

#include "common/random_id.h"
#include "rpc/lane.h"

namespace emberps {

RpcClient::RpcClient(const std::vector<std::string>& addresses, Connector connector)
    : connector_(std::move(connector)), id_(RandomId()) {
  for (const std::string& address : addresses) links_.emplace_back(address, id_, connector_);
}

RpcClient::~RpcClient() = default;

std::unique_ptr<Lane> RpcClient::TakeLane() {
  const MutexLock lock(lanes_mutex_);
  if (idle_lanes_.empty()) return std::make_unique<Lane>(connector_);
  std::unique_ptr<Lane> lane = std::move(idle_lanes_.back());
  idle_lanes_.pop_back();
  return lane;
}

void RpcClient::ReturnLane(std::unique_ptr<Lane> lane) {
  // A burst of threads must not keep the servers' streams from other clients for good.
  constexpr size_t kMaxIdleLanes = 16;
  const MutexLock lock(lanes_mutex_);
  if (idle_lanes_.size() < kMaxIdleLanes) idle_lanes_.push_back(std::move(lane));
}

std::vector<size_t> RpcClient::Servers(std::optional<size_t> only) const {
  std::vector<size_t> servers(only ? 1 : size());
  std::iota(servers.begin(), servers.end(), only.value_or(0));
  return servers;
}

}  // namespace emberps
