#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/support/child_process.h"

// What the processes of a launched job find in their environment.
namespace emberps {

// Removes what another launcher, inside whose job this one may run, has said about ranks, sizes and servers.
EnvironmentChanges WithoutOtherLaunchers();

// The environment of each worker of a new job, by rank.
absl::StatusOr<std::vector<EnvironmentChanges>> WorkerEnvironments(const std::vector<std::string>& servers,
                                                                   int num_workers);

}  // namespace emberps
