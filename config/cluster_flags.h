#pragma once

#include <optional>

#include "absl/status/statusor.h"
#include "config/server_options.h"

namespace emberps {

// What --etcd and the flags that go with it say, checked against the server's other options. Nothing without --etcd.
absl::StatusOr<std::optional<ClusterOptions>> ReadClusterFlags(const ServerOptions& server);

}  // namespace emberps
