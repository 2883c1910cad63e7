#include "rpc/client.h"

#include <numeric>

#include "common/random_id.h"

namespace emberps {

RpcClient::RpcClient(const std::vector<std::string>& addresses, Connector connector)
    : connector_(std::move(connector)), id_(RandomId()) {
  for (const std::string& address : addresses) links_.emplace_back(address, id_, connector_);
}

std::vector<size_t> RpcClient::Servers(std::optional<size_t> only) const {
  std::vector<size_t> servers(only ? 1 : size());
  std::iota(servers.begin(), servers.end(), only.value_or(0));
  return servers;
}

}  // namespace emberps
