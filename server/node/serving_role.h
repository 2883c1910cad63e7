#pragma once

#include "server/node/role.h"

namespace emberps {

// A read-only server of the checkpoint that options.serve names. If that flag is as it was at the last start, it goes
// on with the checkpoint that it was last switched to.
absl::StatusOr<std::unique_ptr<Role>> OpenServingRole(const ServerOptions& options, DataDir data_dir);

}  // namespace emberps
