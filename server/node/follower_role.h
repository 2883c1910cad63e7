#pragma once

#include "server/node/role.h"

namespace emberps {

// A read-only copy of the server that options.follow names, which it keeps up to date in the background. With an empty
// data directory, this waits for that server and copies it first.
absl::StatusOr<std::unique_ptr<Role>> OpenFollowerRole(const ServerOptions& options, DataDir data_dir);

}  // namespace emberps
