#pragma once

#include <string>

#include "rpc/connector.h"

namespace emberps::server {

// Calls `address` as the other members will, and fails unless it reaches the listening server of this `run`. It waits
// some seconds for the address to begin to work, as a new name in DNS may need.
absl::Status CheckOwnAddress(const std::string& address, const Connector& connector, uint64_t run);

}  // namespace emberps::server
